find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

# Only ONNX's protobuf classes: loading its operator schemas would slow every start.
tutti_folder(io_onnx
  SOURCES
    batched_graph.cpp
    builder.cpp
    export.cpp
    idioms.cpp
    recurrent_operator.cpp
    translate.cpp
  LIBRARIES $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)
