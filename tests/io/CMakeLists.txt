find_package(ZLIB REQUIRED)

tutti_tests(io
  SOURCES
    checkpoint_test.cpp
    formats_test.cpp
    loader_test.cpp
    pipeline_test.cpp
    run_folder_test.cpp
    safetensors_test.cpp
    sampler_test.cpp
    text_test.cpp
  LIBRARIES ZLIB::ZLIB)
