tutti_tests(autograd
  SOURCES
    grad_test.cpp
    op_cases_test.cpp)
