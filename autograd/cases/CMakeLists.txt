tutti_folder(op_cases)
# The rows are many small lambdas that run once.
target_compile_options(tutti_op_cases PRIVATE -O0)
