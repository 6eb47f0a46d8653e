find_package(Boost 1.81 CONFIG REQUIRED)
find_package(hwy REQUIRED)
find_package(ICU REQUIRED COMPONENTS i18n uc)
find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(exif REQUIRED IMPORTED_TARGET libexif)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

tutti_protobuf(event event.proto)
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
    data/file_watch.cpp
    data/formats/cifar.cpp
    data/formats/csv.cpp
    data/formats/csv_columns.cpp
    data/formats/csv_record.cpp
    data/formats/csv_rows.cpp
    data/formats/csv_survey.cpp
    data/formats/idx.cpp
    data/formats/image_dataset.cpp
    data/formats/image_files.cpp
    data/formats/image_folder.cpp
    data/formats/image_pairs.cpp
    data/formats/libsvm.cpp
    data/formats/lines.cpp
    data/formats/numpy.cpp
    data/formats/recordio.cpp
    data/formats/synthetic.cpp
    data/formats/tar_samples.cpp
    data/formats/token_file.cpp
    data/formats/token_stream.cpp
    data/formats/webdataset.cpp
    data/image/blend.cpp
    data/image/channels.cpp
    data/image/framing.cpp
    data/image/image.cpp
    data/image/jpeg.cpp
    data/image/png.cpp
    data/image/render.cpp
    data/index.cpp
    data/labels.cpp
    data/loader.cpp
    data/mapped_file.cpp
    data/npy.cpp
    data/path_pattern.cpp
    data/pipeline.cpp
    data/prediction.cpp
    data/preparation.cpp
    data/sampler.cpp
    data/setting_json.cpp
    data/sliding_windows.cpp
    data/standardization.cpp
    data/streamed_files.cpp
    data/text/normalizers.cpp
    data/text/pre_tokenizers.cpp
    data/text/precompiled.cpp
    data/text/subwords.cpp
    data/text/text_coder.cpp
    data/text/tokenizer.cpp
    data/text/tokenizer_json.cpp
    data/text/unicode.cpp
    data/transform.cpp
    data/transforms/color_jitter.cpp
    data/transforms/geometry.cpp
    data/transforms/occlusion.cpp
    data/transforms/values.cpp
    data/words.cpp
    ${event}
    event_log.cpp
    file.cpp
    file_lock.cpp
    metrics_log.cpp
    png.cpp
    record.cpp
    run_folder.cpp
    run_history.cpp
  HOT "^file|/(image|transforms)/|/(array_dataset|cifar|csv_record|csv_rows|image_pairs|libsvm|loader|sampler|sliding_windows|standardization|subwords|synthetic|token_stream|words).cpp"
  LIBRARIES
    Boost::headers hwy::hwy ICU::i18n ICU::uc JPEG::JPEG LibArchive::LibArchive PkgConfig::exif
    nlohmann_json::nlohmann_json PNG::PNG protobuf::libprotobuf Threads::Threads ZLIB::ZLIB
    ${CMAKE_DL_LIBS} ${XXHASH_LIBRARY})
target_include_directories(tutti_io SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR} ${XXHASH_INCLUDE_DIR})
set_source_files_properties(data/image/blend.cpp PROPERTIES
  COMPILE_DEFINITIONS "$<TARGET_PROPERTY:tutti_core,COMPILE_DEFINITIONS>")
target_compile_options(tutti_io PRIVATE -fopenmp-simd)

# The library loads it from its own folder.
add_library(tutti_sentencepiece MODULE data/text/sentencepiece.cpp)
tutti_target(tutti_sentencepiece)
target_include_directories(tutti_sentencepiece SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(tutti_sentencepiece PRIVATE ${SENTENCEPIECE_LIBRARY})
add_dependencies(tutti tutti_sentencepiece)

add_subdirectory(onnx)
