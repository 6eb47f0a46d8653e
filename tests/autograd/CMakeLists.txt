tutti_tests(autograd
  SOURCES
    op_cases_test.cpp)
