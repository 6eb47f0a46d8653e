tutti_tests(core
  SOURCES
    convolution_test.cpp
    half_test.cpp
    options_test.cpp
    passes_test.cpp
    program_test.cpp
    tensor_test.cpp)
