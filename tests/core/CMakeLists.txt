tutti_tests(core
  SOURCES
    half_test.cpp
  LIBRARIES rapidcheck)
