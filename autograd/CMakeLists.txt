tutti_folder(autograd
  SOURCES
    custom_function.cpp
    grad.cpp
    gradient_check.cpp
    module.cpp
    op_cases.cpp
    row_gradient.cpp
    rules.cpp)

tutti_folder(op_cases
  SOURCES
    cases/algebra_cases.cpp
    cases/arrangement_cases.cpp
    cases/contraction_cases.cpp
    cases/elementwise_cases.cpp
    cases/reduction_cases.cpp
    cases/sequence_cases.cpp)
# The rows are many small lambdas that run once.
target_compile_options(tutti_op_cases PRIVATE -O0)
