find_package(ONNX REQUIRED)

# Only ONNX's protobuf classes: loading its operator schemas would slow every start.
set(onnx_proto $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)
tutti_folder(onnx COLD LIBRARIES ${onnx_proto} protobuf::libprotobuf)
