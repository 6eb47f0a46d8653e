tutti_tests(core
  SOURCES
    half_test.cpp
    options_test.cpp
  LIBRARIES rapidcheck)
