tutti_tests(onnx
  SOURCES
    export_test.cpp
    patterns_test.cpp)

# Writes the models that test_export.py judges.
add_executable(onnx_examples examples.cpp)
tutti_target(onnx_examples)
target_compile_options(onnx_examples PRIVATE -O0)
target_link_libraries(onnx_examples PRIVATE tutti_internal)

# Runs the cases that test_operators.py gives it.
add_executable(onnx_node_cases node_cases.cpp)
tutti_target(onnx_node_cases)
target_compile_options(onnx_node_cases PRIVATE -O0)
target_link_libraries(onnx_node_cases PRIVATE tutti_internal)

# For against_pytorch.py.
add_executable(onnx_gradients gradients.cpp)
tutti_target(onnx_gradients)
target_compile_options(onnx_gradients PRIVATE -O0)
target_link_libraries(onnx_gradients PRIVATE tutti_internal)

# Keeps the fuzzer's entry point compiling. scripts/fuzz builds the fuzzer itself.
add_library(onnx_fuzz_target OBJECT fuzz_target.cpp)
tutti_target(onnx_fuzz_target)
target_compile_options(onnx_fuzz_target PRIVATE -O0)
