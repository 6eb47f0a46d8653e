#include "io/onnx/format/protobuf.h"

#include <fmt/core.h>
#include <google/protobuf/unknown_field_set.h>

#include <bit>
#include <climits>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <array>
#include "core/base/error.h"
#include "io/files/file.h"
#include "io/files/tensor_file.h"
#include "io/onnx/format/builder.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

/// Runtimes read small tensors, such as shapes, before they open any other file.
constexpr size_t kLeastExternalBytes = 1024;
/// Runtimes can map a tensor that starts on a page.
constexpr size_t kPage = 4096;

using google::protobuf::internal::WireFormatLite;

/// What comes before the bytes of a field that is a string or a message.
std::string field_header(int number, uint64_t length) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = WireFormatLite::WriteTagToArray(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED,
                                                 bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(length, end)};
}

void make_external(onnx::TensorProto& tensor, const std::string& location, size_t offset,
                   size_t size) {
  for (const auto& [key, value] : {std::pair{"location", location},
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(size)}}) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
}

void write_external_data(onnx::GraphProto& graph, const LazyTensors& data,
                         const std::filesystem::path& file) {
  write_file_atomically(file, [&](const Sink& sink) {
    size_t offset = 0;
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
      const size_t size = data.at(tensor.name()).type().bytes();
      if (size < kLeastExternalBytes) continue;
      make_external(tensor, file.filename(), offset, size);
      write_elements(data.at(tensor.name()), sink);
      const std::string padding((kPage - (size % kPage)) % kPage, '\0');
      sink(padding);
      offset += size + padding.size();
    }
  });
}

/// Copies a serialised message, with what `edit` makes of each string or message in one field. What
/// is malformed stays as it is, for the parser to refuse.
std::string with_field_edited(std::string_view message, int number,
                              const std::function<std::string(std::string_view)>& edit) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                                            static_cast<int>(message.size()));
  std::string edited;
  size_t copied = 0;
  for (int start = 0; const uint32_t tag = in.ReadTag(); start = in.CurrentPosition()) {
    if (tag != WireFormatLite::MakeTag(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED)) {
      if (!WireFormatLite::SkipField(&in, tag)) break;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || !in.Skip(length)) break;
    edited += message.substr(copied, start - copied);
    copied = in.CurrentPosition();
    edited += edit(message.substr(copied - length, length));
  }
  return edited += message.substr(copied);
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

void replace_field(google::protobuf::MessageLite& message, int number,
                   const std::vector<std::string>& values) {
  std::string bytes = with_field_edited(message.SerializeAsString(), number,
                                        [](std::string_view) { return std::string(); });
  for (const std::string& value : values) bytes += field_header(number, value.size()) + value;
  reparse(bytes, message);
}

void store_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  const Tensor host = tensor.to(cpu_backend());
  proto.clear_external_data();
  proto.clear_data_location();
  proto.set_data_type(static_cast<int>(onnx_code(host.dtype())));
  proto.mutable_dims()->Assign(host.shape().begin(), host.shape().end());
  proto.mutable_raw_data()->assign(reinterpret_cast<const char*>(host.data()), host.type().bytes());
}

void save_model(onnx::ModelProto& model, const LazyTensors& data,
                const std::filesystem::path& path) {
  // Parsers refuse a message that comes very near the limit.
  constexpr size_t kLimit = INT_MAX - (1 << 20);
  constexpr size_t kFramingBytes = 16;
  onnx::GraphProto& graph = *model.mutable_graph();
  size_t bytes = 0;
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    const TensorType& type = data.at(tensor.name()).type();
    tensor.set_data_type(static_cast<int>(onnx_code(type.dtype)));
    tensor.mutable_dims()->Assign(type.shape.begin(), type.shape.end());
    bytes += type.bytes() + kFramingBytes;
  }
  if (const size_t nodes = model.ByteSizeLong(); nodes > kLimit) {
    throw Error(fmt::format("ONNX export: the nodes take {} MiB, and one file holds under 2048",
                            nodes >> 20));
  }
  if (model.ByteSizeLong() + bytes > kLimit)
    write_external_data(graph, data, path.string() + ".data");

  // Fields may come in any order, so the data ends its tensor, those the graph, and that the model.
  std::vector<std::pair<std::string, LazyTensor>> tensors;
  size_t tensors_bytes = 0;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    const bool is_embedded = tensor.external_data_size() == 0;
    const LazyTensor own =
        is_embedded ? data.at(tensor.name()) : LazyTensor::zeros({DType::uint8, {0}});
    std::string start = tensor.SerializeAsString();
    if (is_embedded)
      start += field_header(onnx::TensorProto::kRawDataFieldNumber, own.type().bytes());
    start.insert(0, field_header(onnx::GraphProto::kInitializerFieldNumber,
                                 start.size() + own.type().bytes()));
    tensors_bytes += start.size() + own.type().bytes();
    tensors.emplace_back(std::move(start), own);
  }
  graph.clear_initializer();
  const std::string nodes = graph.SerializeAsString();
  model.clear_graph();
  write_file_atomically(path, [&](const Sink& sink) {
    sink(model.SerializeAsString());
    sink(field_header(onnx::ModelProto::kGraphFieldNumber, nodes.size() + tensors_bytes));
    sink(nodes);
    for (const auto& [start, elements] : tensors) {
      sink(start);
      write_elements(elements, sink);
    }
  });
}

std::string with_weights_left_in_place(std::string_view model, size_t least_bytes) {
  const auto as_field = [](int number, std::string_view bytes) {
    return field_header(number, bytes.size()).append(bytes);
  };
  const auto edit_data = [&](std::string_view raw) {
    if (raw.size() < least_bytes) return as_field(onnx::TensorProto::kRawDataFieldNumber, raw);
    onnx::TensorProto reference;
    make_external(reference, "", raw.data() - model.data(), raw.size());
    return reference.SerializeAsString();
  };
  const auto edit_tensor = [&](std::string_view tensor) {
    return as_field(onnx::GraphProto::kInitializerFieldNumber,
                    with_field_edited(tensor, onnx::TensorProto::kRawDataFieldNumber, edit_data));
  };
  return with_field_edited(model, onnx::ModelProto::kGraphFieldNumber, [&](std::string_view graph) {
    return as_field(
        onnx::ModelProto::kGraphFieldNumber,
        with_field_edited(graph, onnx::GraphProto::kInitializerFieldNumber, edit_tensor));
  });
}

}  // namespace tutti
