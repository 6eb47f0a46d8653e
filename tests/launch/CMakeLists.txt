tutti_tests(launch
  SOURCES
    config_file_test.cpp
    yaml_test.cpp)
