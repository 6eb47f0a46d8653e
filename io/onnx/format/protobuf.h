#pragma once

// What the files that handle ONNX's protobuf classes share. No other header may include this one.

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <string>
#include <vector>

#include "core/graph/lazy_tensor.h"
#include "core/graph/tensor.h"

namespace tutti {

/// Makes a message again from the bytes that it was serialised to.
void reparse(const std::string& bytes, google::protobuf::MessageLite& message);

/// The strings or serialised messages in a field, which may be newer than Debian's ONNX classes.
std::vector<std::string> field_of(const google::protobuf::MessageLite& message, int number);

/// Gives that field these values in place of its own.
void replace_field(google::protobuf::MessageLite& message, int number,
                   const std::vector<std::string>& values);

/// Removes the stack traces and source paths that exporters note on a graph's nodes.
void remove_source_traces(onnx::GraphProto& graph);

/// Replaces each call of one of the model's own functions by its body, and drops the functions.
void inline_functions(onnx::ModelProto& model);

/// Sets the type, the shape and the data.
void store_tensor(const Tensor& tensor, onnx::TensorProto& proto);

/// Writes a model whole or not at all. Its initialisers have only their names, and their data is
/// streamed. If it passes protobuf's limit of 2 GiB, that goes to a file beside it, whose name has
/// ".data" added.
void save_model(onnx::ModelProto& model, const LazyTensors& data,
                const std::filesystem::path& path);

/// A serialised model in which the raw data of each initialiser from `least_bytes` on is external
/// data at the location "", which stands for these bytes. So parsing it copies no weights.
std::string with_weights_left_in_place(std::string_view model, size_t least_bytes);

}  // namespace tutti
