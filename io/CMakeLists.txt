find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(exif REQUIRED IMPORTED_TARGET libexif)
find_package(PNG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

tutti_protobuf(index data/index.proto)
tutti_protobuf(manifest checkpoint/manifest.proto)

tutti_folder(io
  SOURCES
    ${index}
    ${manifest}
    checkpoint/checkpoint.cpp
    checkpoint/format.cpp
    checkpoint/safetensors.cpp
    checksum.cpp
    data/archive_reader.cpp
    data/array_dataset.cpp
    data/data_section.cpp
    data/dataset.cpp
    data/dataset_views.cpp
    data/file_set.cpp
    data/formats/cifar.cpp
    data/formats/idx.cpp
    data/formats/image_dataset.cpp
    data/formats/image_folder.cpp
    data/formats/libsvm.cpp
    data/formats/lines.cpp
    data/formats/numpy.cpp
    data/formats/recordio.cpp
    data/formats/synthetic.cpp
    data/formats/token_stream.cpp
    data/formats/webdataset.cpp
    data/image/framing.cpp
    data/image/image.cpp
    data/image/jpeg.cpp
    data/image/png.cpp
    data/image/render.cpp
    data/index.cpp
    data/labels.cpp
    data/loader.cpp
    data/npy.cpp
    data/pipeline.cpp
    data/preparation.cpp
    data/sampler.cpp
    data/setting_json.cpp
    data/standardization.cpp
    data/streamed_files.cpp
    data/transform.cpp
    data/transforms/color_jitter.cpp
    data/transforms/geometry.cpp
    data/transforms/occlusion.cpp
    data/transforms/values.cpp
    file.cpp
    metrics_log.cpp
    png.cpp
    record.cpp
    run_folder.cpp
  HOT "^file|^data/(image|text|transforms)/|(array_dataset|cifar|csv.*|labels|libsvm|loader|sampler|standardization|synthetic|table.*|token_stream).cpp"
  LIBRARIES
    JPEG::JPEG LibArchive::LibArchive PkgConfig::exif
    nlohmann_json::nlohmann_json PNG::PNG protobuf::libprotobuf Threads::Threads ZLIB::ZLIB
    ${XXHASH_LIBRARY})
target_include_directories(tutti_io SYSTEM PRIVATE ${PROJECT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
target_compile_options(tutti_io PRIVATE -fopenmp-simd)

add_subdirectory(onnx)
