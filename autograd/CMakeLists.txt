tutti_folder(autograd
  SOURCES
    cases/algebra_cases.cpp
    cases/arrangement_cases.cpp
    cases/contraction_cases.cpp
    cases/elementwise_cases.cpp
    cases/reduction_cases.cpp
    cases/sequence_cases.cpp
    custom_function.cpp
    grad.cpp
    gradient_check.cpp
    module.cpp
    op_cases.cpp
    row_gradient.cpp
    rules.cpp)

# The rows are many small lambdas that run once.
file(GLOB rows cases/*.cpp)
set_source_files_properties(${rows} PROPERTIES COMPILE_OPTIONS -O0)
