tutti_tests(models
  SOURCES
    layers_test.cpp
    networks_test.cpp)
