tutti_tests(onnx
  SOURCES
    export_test.cpp)

# Writes the models that test_export.py judges.
add_executable(onnx_examples examples.cpp)
tutti_target(onnx_examples)
target_compile_options(onnx_examples PRIVATE -O0)
target_link_libraries(onnx_examples PRIVATE tutti)
