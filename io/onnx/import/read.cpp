// From protobuf to the plain data of model.h. Nothing in the file is trusted.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <set>

#include "core/base/error.h"
#include "core/base/overloaded.h"
#include "io/files/file.h"
#include "io/files/tensor_file.h"
#include "io/onnx/format/builder.h"
#include "io/onnx/format/protobuf.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/model.h"

namespace tutti::onnx_import {
namespace {

namespace fs = std::filesystem;

std::variant<DType, Unsupported> element_type(int64_t code) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    if (onnx_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  // Debian's ONNX classes know no type after BFLOAT16.
  static const std::map<int64_t, std::string> names{{0, "UNDEFINED"},     {8, "STRING"},
                                                    {14, "COMPLEX64"},    {15, "COMPLEX128"},
                                                    {17, "FLOAT8E4M3FN"}, {18, "FLOAT8E4M3FNUZ"},
                                                    {19, "FLOAT8E5M2"},   {20, "FLOAT8E5M2FNUZ"},
                                                    {21, "UINT4"},        {22, "INT4"},
                                                    {23, "FLOAT4E2M1"},   {24, "FLOAT8E8M0"},
                                                    {25, "UINT2"},        {26, "INT2"}};
  const auto found = names.find(code);
  return Unsupported{"a tensor of type " +
                     (found != names.end() ? found->second : std::to_string(code))};
}

/// Floats of this size stay in their file until they are read.
constexpr size_t kLargeBytes = size_t{64} << 10;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The files that hold a model's tensors: those beside it, and its own.
class ExternalData {
 public:
  explicit ExternalData(fs::path model) : model_(std::move(model)) {}

  LazyTensor data_of(const onnx::TensorProto& tensor, const TensorType& type) {
    const size_t size = type.bytes();
    std::map<std::string, std::string> entries{{"offset", "0"}, {"length", std::to_string(size)}};
    for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    Source& file =
        open(entries["location"].empty() ? model_.filename().string() : entries["location"]);
    const size_t offset = number(entries["offset"]);
    if (number(entries["length"]) != size) {
      throw InputError(fmt::format("it takes {} bytes, not {}", size, entries["length"]));
    }
    if (offset > file.size || size > file.size - offset) {
      throw InputError(fmt::format("{} is cut short; copy it again", entries["location"]));
    }
    // Some tensors are copied, so a small file could otherwise fill any memory.
    file.claimed += size;
    if (file.claimed > kMaxSharers * file.size) {
      throw InputError(fmt::format("too many tensors share the bytes of {}", entries["location"]));
    }
    return file.tensors.tensor_at(static_cast<int64_t>(offset), type);
  }

 private:
  static constexpr size_t kMaxSharers = 8;
  struct Source {
    TensorFile tensors;
    size_t size = tensors.file().size();
    size_t claimed = 0;
  };

  static size_t number(const std::string& text) {
    size_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      throw InputError(fmt::format("'{}' is no offset or length", text));
    }
    return value;
  }

  Source& open(const std::string& location) {
    const fs::path folder = fs::weakly_canonical(fs::absolute(model_).parent_path());
    const fs::path path = fs::weakly_canonical(folder / location);
    // In a download cache, the model and its data are both links into one other folder.
    if (!is_within((folder / location).lexically_normal(), folder) ||
        !(is_within(path, folder) || is_within(path, fs::weakly_canonical(model_).parent_path()))) {
      throw InputError(
          fmt::format("its external data '{}' lies outside the model's folder", location));
    }
    if (!fs::is_regular_file(path)) {
      throw InputError(fmt::format(
          "its external data '{}' is missing; copy that file beside the model", location));
    }
    if (!files_.contains(path)) files_.emplace(path, Source{TensorFile(path)});
    return files_.at(path);
  }

  fs::path model_;
  std::map<fs::path, Source> files_;
};

void require_size(const TensorType& type, size_t needed, size_t given, std::string_view unit) {
  if (needed == given) return;
  throw InputError(
      fmt::format("{} takes {} {}, and it has {}", to_string(type), needed, unit, given));
}

Tensor from_bytes(const TensorType& type, std::string_view bytes) {
  require_size(type, type.bytes(), bytes.size(), "bytes");
  Tensor tensor = Tensor::empty(type);
  std::ranges::transform(bytes, tensor.data(), [&](char byte) {
    return static_cast<std::byte>(type.dtype == DType::boolean ? byte != 0 : byte);
  });
  return tensor;
}

/// The low bytes of each number are an element, also of a 16-bit float.
template <typename Numbers>
Tensor from_numbers(const TensorType& type, const Numbers& numbers) {
  require_size(type, type.count(), numbers.size(), "elements");
  std::string bytes;
  for (const auto& number : numbers) {
    bytes.append(reinterpret_cast<const char*>(&number), size_of(type.dtype));
  }
  return from_bytes(type, bytes);
}

class Reader {
 public:
  explicit Reader(const fs::path& path) : external_(path) {}

  std::variant<LazyTensor, Unsupported> tensor(const onnx::TensorProto& proto) {
    const std::variant<DType, Unsupported> dtype = element_type(proto.data_type());
    if (const auto* other = std::get_if<Unsupported>(&dtype)) return *other;
    try {
      if (proto.dims_size() > kMaxRank)
        throw InputError(fmt::format("it has over {} axes", kMaxRank));
      return elements(proto, {std::get<DType>(dtype), {proto.dims().begin(), proto.dims().end()}});
    } catch (const Error& error) {
      throw InputError(fmt::format("the tensor '{}': {}", proto.name(), error.what()));
    }
  }

  /// `free` receives the names that the graph reads from around it. Tensors leave the outermost
  /// graph's protobuf, and those of subgraphs stay in it.
  OnnxGraph graph(onnx::GraphProto& proto, Names& free, bool is_outermost) {
    OnnxGraph result;
    std::set<std::string> stored;
    for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
      result.initializers.push_back(
          {initializer.name(), is_outermost ? tensor(initializer) : embedded(initializer)});
      stored.insert(initializer.name());
      if (is_outermost) onnx::TensorProto().Swap(&initializer);
    }
    for (const onnx::SparseTensorProto& sparse : proto.sparse_initializer()) {
      result.initializers.push_back({sparse.values().name(), Unsupported{"a sparse tensor"}});
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!stored.contains(input.name())) result.inputs.push_back(port(input));
    }
    for (const onnx::ValueInfoProto& output : proto.output())
      result.outputs.push_back(port(output));
    for (onnx::NodeProto& given : *proto.mutable_node()) {
      result.nodes.push_back(node(given));
      if (is_outermost) result.nodes.back().source = given.SerializeAsString();
    }
    std::ranges::move(sort_nodes(result), std::back_inserter(free));
    prune_nodes(result);
    return result;
  }

 private:
  LazyTensor elements(const onnx::TensorProto& proto, const TensorType& type) {
    if (proto.data_location() == onnx::TensorProto::EXTERNAL) return external(proto, type);
    if (proto.has_raw_data()) return from_bytes(type, proto.raw_data());
    switch (type.dtype) {
      case DType::float32: return from_numbers(type, proto.float_data());
      case DType::float64: return from_numbers(type, proto.double_data());
      case DType::int64: return from_numbers(type, proto.int64_data());
      case DType::uint32:
      case DType::uint64: return from_numbers(type, proto.uint64_data());
      default: return from_numbers(type, proto.int32_data());
    }
  }

  LazyTensor external(const onnx::TensorProto& proto, const TensorType& type) {
    LazyTensor data = external_.data_of(proto, type);
    if (type.bytes() >= kLargeBytes && is_floating(type.dtype)) return data;
    const Tensor bytes = data.load();
    return from_bytes(type, {reinterpret_cast<const char*>(bytes.data()), type.bytes()});
  }

  /// Reads a tensor that will be written back as it is, and so must not refer to another file.
  std::variant<LazyTensor, Unsupported> embedded(onnx::TensorProto& proto) {
    std::variant<LazyTensor, Unsupported> content = tensor(proto);
    if (auto* data = std::get_if<LazyTensor>(&content);
        data != nullptr && proto.external_data_size() > 0) {
      *data = data->load();
      store_tensor(data->load(), proto);
    }
    return content;
  }

  static Port port(const onnx::ValueInfoProto& proto) {
    Port result{.name = proto.name(), .source = proto.SerializeAsString()};
    const onnx::TypeProto& type = proto.type();
    if (type.has_tensor_type()) {
      result.type = element_type(type.tensor_type().elem_type());
    } else if (type.has_sequence_type()) {
      result.type = Unsupported{"a sequence"};
    } else {
      result.type = Unsupported{type.has_optional_type() ? "an optional" : "not a tensor"};
    }
    if (!type.tensor_type().has_shape()) return result;
    result.shape.emplace();
    for (const auto& axis : type.tensor_type().shape().dim()) {
      // Some exporters write -1 for a size that varies.
      const bool is_fixed = axis.has_dim_value() && axis.dim_value() >= 0;
      result.shape->push_back(is_fixed ? Port::Dimension(axis.dim_value()) : axis.dim_param());
    }
    return result;
  }

  OnnxNode node(onnx::NodeProto& proto) {
    OnnxNode result{.type = proto.op_type(),
                    .inputs = {proto.input().begin(), proto.input().end()},
                    .outputs = {proto.output().begin(), proto.output().end()},
                    .name = proto.name(),
                    .domain = proto.domain() == "ai.onnx" ? "" : proto.domain()};
    for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
      if (!result.attributes.emplace(given.name(), attribute(given, result.captures)).second) {
        throw InputError(fmt::format("the node '{}' has the attribute '{}' twice", result.label(),
                                     given.name()));
      }
    }
    return result;
  }

  Attribute attribute(onnx::AttributeProto& proto, Names& captures) {
    using Proto = onnx::AttributeProto;
    switch (proto.type()) {
      case Proto::INT: return proto.i();
      case Proto::FLOAT: return double{proto.f()};
      case Proto::STRING: return proto.s();
      case Proto::INTS: return Shape(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS: return Names(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR:
        return std::visit(
            Overloaded{[](const LazyTensor& data) -> Attribute { return data.load(); },
                       [](const Unsupported& other) -> Attribute { return other; }},
            embedded(*proto.mutable_t()));
      case Proto::GRAPH:
        return std::make_shared<const OnnxGraph>(graph(*proto.mutable_g(), captures, false));
      default:
        return Unsupported{"an attribute of type " + Proto::AttributeType_Name(proto.type())};
    }
  }

  ExternalData external_;
};

void parse(std::string_view bytes, google::protobuf::MessageLite& message, std::string_view kind) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw InputError("this is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
  }
  if (bytes.starts_with("PK")) {
    throw InputError("this is a zip archive, such as torch.save writes; export it to ONNX first");
  }
  if (bytes.empty() || bytes.size() > INT_MAX ||
      !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw InputError(
        fmt::format("it is cut short, damaged, nested too deeply, or not an ONNX {}", kind));
  }
}

int opset_of(const onnx::ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (!opset.domain().empty() && opset.domain() != "ai.onnx") continue;
    if (opset.version() >= 1 && opset.version() <= kNewestOpset)
      return static_cast<int>(opset.version());
    throw InputError(fmt::format("it has opset {}; export it with one from 7 to {}",
                                 opset.version(), kNewestOpset));
  }
  if (model.opset_import().empty()) throw InputError("it names no opset, so it may be cut short");
  return 0;
}

/// tf2onnx passes on TensorFlow's `Erfc`, of which Keras makes GELU, although ONNX has none.
void spell_out_erfc(OnnxModel& model) {
  constexpr int kOpsetOfCastLike = 15;
  OnnxGraph& graph = model.graph;
  GraphEditor editor(graph);
  const size_t count = graph.nodes.size();
  for (size_t i = 0; i < count; ++i) {
    const OnnxNode& node = graph.nodes[i];
    if (node.type != "Erfc" || !node.domain.empty() || node.inputs.size() != 1) continue;
    const std::string erf = editor.add("Erf", node.inputs);
    std::string one = editor.add("Constant", {}, {{"value", Tensor::from<float>({}, {1})}});
    if (model.opset >= kOpsetOfCastLike) one = editor.add("CastLike", {one, erf});
    graph.nodes[i].type = "Sub";
    graph.nodes[i].inputs = {one, erf};
  }
  if (graph.nodes.size() > count) sort_nodes(graph);
}

template <typename Work>
auto naming(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

SharedBytes content_of(const fs::path& path) {
  try {
    return map_file(path);
  } catch (const IoError& error) {
    throw InputError(error.what());
  }
}

}  // namespace

DType dtype_of_code(int64_t code) {
  const std::variant<DType, Unsupported> type = element_type(code);
  if (const auto* other = std::get_if<Unsupported>(&type)) {
    throw InputError(other->what + " is not supported");
  }
  return std::get<DType>(type);
}

OnnxModel parse_model(std::string_view bytes, const fs::path& path) {
  return naming(path, [&] {
    onnx::ModelProto proto;
    parse(bytes, proto, "model");
    if (proto.graph().output().empty()) throw InputError("it has no graph with an output");
    inline_functions(proto);
    Names undefined;
    OnnxModel model{.graph = Reader(path).graph(*proto.mutable_graph(), undefined, true),
                    .opset = opset_of(proto)};
    if (!undefined.empty()) {
      throw InputError(fmt::format("the value '{}' is read, but nothing defines it", undefined[0]));
    }
    spell_out_erfc(model);
    for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
    proto.mutable_graph()->clear_node();
    proto.mutable_graph()->clear_initializer();
    model.source = proto.SerializeAsString();
    return model;
  });
}

OnnxModel read_model(const fs::path& path) {
  const SharedBytes bytes = content_of(path);
  if (bytes.size > INT_MAX) return parse_model(bytes.view(), path);
  return parse_model(with_weights_left_in_place(bytes.view(), kLargeBytes), path);
}

Tensor read_tensor(const fs::path& path) {
  const SharedBytes bytes = content_of(path);
  return naming(path, [&] {
    onnx::TensorProto proto;
    parse(bytes.view(), proto, "tensor");
    return Stored{proto.name(), Reader(path).tensor(proto)}.tensor();
  });
}

}  // namespace tutti::onnx_import
