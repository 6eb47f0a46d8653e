find_package(hwy REQUIRED)

tutti_tests(core
  SOURCES
    algebra_test.cpp
    attention_test.cpp
    cpu_kernels_test.cpp
    debugging_test.cpp
    half_test.cpp
    misuse_test.cpp
    options_test.cpp
    pack_test.cpp
    passes_test.cpp
    program_test.cpp
    tensor_test.cpp
  LIBRARIES hwy::hwy)

add_library(numpy_bridge MODULE numpy_bridge.cpp)
tutti_target(numpy_bridge)
target_compile_options(numpy_bridge PRIVATE -O0)
target_link_libraries(numpy_bridge PRIVATE tutti)
