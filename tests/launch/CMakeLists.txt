tutti_tests(launch
  SOURCES
    config_file_test.cpp
    processors_test.cpp
    supervisor_test.cpp
    selftest_test.cpp
    yaml_test.cpp)
