#include "io/onnx/format/protobuf.h"

#include <fmt/core.h>
#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <climits>
#include <deque>

#include "core/base/error.h"
#include "io/files/file.h"
#include "io/onnx/format/builder.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

/// Runtimes read small tensors, such as shapes, before they open any other file.
constexpr size_t kLeastExternalBytes = 1024;
/// Runtimes can map a tensor that starts on a page.
constexpr size_t kPage = 4096;

void move_initializers(onnx::GraphProto& graph, const std::filesystem::path& file) {
  std::deque<std::string> blocks;
  std::vector<std::string_view> pieces;
  const std::string padding(kPage, '\0');
  size_t offset = 0;
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    const size_t size = tensor.raw_data().size();
    if (size < kLeastExternalBytes) continue;
    for (const auto& [key, value] : {std::pair{"location", file.filename().string()},
                                     {"offset", std::to_string(offset)},
                                     {"length", std::to_string(size)}}) {
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    pieces.emplace_back(blocks.emplace_back(std::move(*tensor.mutable_raw_data())));
    tensor.clear_raw_data();
    pieces.emplace_back(padding.data(), (kPage - (size % kPage)) % kPage);
    offset += size + pieces.back().size();
  }
  write_file_atomically(file, pieces);
}

}  // namespace

void reparse(const std::string& bytes, google::protobuf::MessageLite& message) {
  if (!message.ParseFromString(bytes)) throw Error("protobuf cannot read a message that it wrote");
}

std::vector<std::string> field_of(const google::protobuf::MessageLite& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString()))
    throw InputError("a part of this model is nested too deeply");
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

void store_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  const Tensor host = tensor.to(cpu_backend());
  proto.clear_external_data();
  proto.clear_data_location();
  proto.set_data_type(static_cast<int>(onnx_code(host.dtype())));
  proto.mutable_dims()->Assign(host.shape().begin(), host.shape().end());
  proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(host.data()), host.type().bytes());
}

void save_model(onnx::ModelProto& model, const std::filesystem::path& path) {
  // Parsers refuse a message that comes very near the limit.
  constexpr size_t kLimit = INT_MAX - (1 << 20);
  if (model.ByteSizeLong() > kLimit)
    move_initializers(*model.mutable_graph(), path.string() + ".data");
  if (const size_t bytes = model.ByteSizeLong(); bytes > kLimit) {
    throw Error(fmt::format("ONNX export: the nodes take {} MiB, and one file holds under 2048",
                            bytes >> 20));
  }
  write_file_atomically(path, model.SerializeAsString());
}

}  // namespace tutti
