tutti_tests(autograd
  SOURCES
    custom_function_test.cpp
    grad_test.cpp
    op_cases_test.cpp)
