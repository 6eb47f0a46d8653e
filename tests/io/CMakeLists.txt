find_package(ZLIB REQUIRED)

tutti_tests(io
  SOURCES
    checkpoint_test.cpp
    formats_test.cpp
    jinja_test.cpp
    loader_test.cpp
    pipeline_test.cpp
    run_folder_test.cpp
    safetensors_test.cpp
    sampler_test.cpp
    text_test.cpp
  LIBRARIES nlohmann_json::nlohmann_json ZLIB::ZLIB)

# Keeps the fuzzer's entry point compiling. scripts/fuzz builds the fuzzer itself.
add_library(data_fuzz_target OBJECT data/fuzz_target.cpp)
tutti_target(data_fuzz_target)
target_compile_options(data_fuzz_target PRIVATE -O0)
