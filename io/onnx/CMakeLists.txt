find_package(ONNX REQUIRED)

# Only ONNX's protobuf classes: loading its operator schemas would slow every start.
set(onnx_proto $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)
tutti_folder(io_onnx
  SOURCES
    batched_graph.cpp
    builder.cpp
    export.cpp
    idioms.cpp
    protobuf.cpp
    recurrent_operator.cpp
    run_time_sizes.cpp
    translate.cpp
  LIBRARIES ${onnx_proto})

add_subdirectory(import)
