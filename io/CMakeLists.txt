find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

tutti_protobuf(manifest checkpoint/manifest.proto)

tutti_folder(io
  SOURCES
    data/resample.cpp
    ${manifest}
    checkpoint/checkpoint.cpp
    checkpoint/format.cpp
    checkpoint/safetensors.cpp
    checksum.cpp
    data/array_dataset.cpp
    data/dataset.cpp
    data/dataset_views.cpp
    data/file_set.cpp
    data/idx.cpp
    data/lines.cpp
    data/loader.cpp
    data/npy.cpp
    data/pipeline.cpp
    data/sampler.cpp
    data/synthetic.cpp
    data/token_stream.cpp
    data/transform.cpp
    file.cpp
    metrics_log.cpp
    png.cpp
    record.cpp
    run_folder.cpp
  HOT "^data/(array_dataset|loader|resample|sampler|synthetic|token_stream|transform)"
  LIBRARIES
    nlohmann_json::nlohmann_json PNG::PNG protobuf::libprotobuf Threads::Threads ZLIB::ZLIB
    ${XXHASH_LIBRARY})
target_include_directories(tutti_io SYSTEM PRIVATE ${PROJECT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_options(tutti_io PRIVATE -fopenmp-simd)

add_subdirectory(onnx)
