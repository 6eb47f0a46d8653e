find_package(Boost 1.81 CONFIG REQUIRED)
find_package(ICU REQUIRED COMPONENTS i18n uc)
find_package(LibArchive REQUIRED)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_processor.h REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

tutti_protobuf(event run/event.proto)
tutti_protobuf(index data/dataset/index.proto)
tutti_protobuf(manifest checkpoint/manifest.proto)

tutti_folder(io
  EXCEPT "^onnx/|^data/(image|transforms)/|/(parquet(_times)?|sentencepiece)[.]cpp"
  GENERATED ${event} ${index} ${manifest}
  HOT "^files/file[.]|/(array_dataset|calendar|cifar|table_record|csv_rows|dealer|image_pairs|libsvm|loader|sampler|sliding_windows|standardization|subwords|synthetic|token_stream|words).cpp"
  LIBRARIES
    Boost::headers ICU::i18n ICU::uc LibArchive::LibArchive nlohmann_json::nlohmann_json PNG::PNG protobuf::libprotobuf Threads::Threads ZLIB::ZLIB
    ${CMAKE_DL_LIBS} ${XXHASH_LIBRARY})
target_include_directories(tutti_io SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_options(tutti_io PRIVATE -fopenmp-simd)

# The library loads it from its own folder.
add_library(tutti_sentencepiece MODULE data/text/sentencepiece.cpp)
tutti_target(tutti_sentencepiece)
target_include_directories(tutti_sentencepiece SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
target_link_libraries(tutti_sentencepiece PRIVATE Boost::headers ${SENTENCEPIECE_LIBRARY})
add_dependencies(tutti tutti_sentencepiece)

include(${PROJECT_SOURCE_DIR}/cmake/Arrow.cmake)
if(TARGET tutti::parquet)
  add_library(tutti_parquet MODULE data/formats/tables/parquet.cpp data/formats/tables/parquet_times.cpp)
  tutti_target(tutti_parquet)
  target_link_libraries(tutti_parquet PRIVATE nlohmann_json::nlohmann_json tutti::parquet)
  add_dependencies(tutti tutti_parquet)
else()
  tutti_omit(data/formats/tables/parquet.cpp data/formats/tables/parquet_times.cpp)
endif()

add_subdirectory(data/image)
add_subdirectory(data/transforms)
add_subdirectory(onnx)
