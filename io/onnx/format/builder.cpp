#include "io/onnx/format/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/version.h"
#include "core/graph/context.h"
#include "io/onnx/format/protobuf.h"

namespace tutti {
namespace {

constexpr int kOpset = 17;
constexpr int kIrVersion = 8;
/// Equal constants up to this size are stored once.
constexpr size_t kSharedConstantBytes = 256;

std::string bytes_of(const Tensor& tensor) {
  const Tensor host = tensor.to(cpu_backend());
  return {reinterpret_cast<const char*>(host.data()), host.type().bytes()};
}

void describe(onnx::ValueInfoProto& info, const std::string& name, DType dtype,
              const std::vector<OnnxBuilder::Dimension>& shape) {
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(onnx_code(dtype)));
  onnx::TensorShapeProto& dimensions = *type.mutable_shape();
  for (const OnnxBuilder::Dimension& dimension : shape) {
    onnx::TensorShapeProto::Dimension& added = *dimensions.add_dim();
    if (const auto* size = std::get_if<int64_t>(&dimension)) {
      added.set_dim_value(*size);
    } else if (const auto& symbol = std::get<std::string>(dimension); !symbol.empty()) {
      added.set_dim_param(symbol);
    }
  }
}

void set_attribute(onnx::AttributeProto& attribute, const OnnxBuilder::Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&value)) {
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(*text);
  } else if (const auto* texts = std::get_if<OnnxBuilder::Names>(&value)) {
    attribute.set_type(onnx::AttributeProto::STRINGS);
    for (const std::string& item : *texts) attribute.add_strings(item);
  } else {
    attribute.set_type(onnx::AttributeProto::INTS);
    for (const int64_t item : std::get<std::vector<int64_t>>(value)) attribute.add_ints(item);
  }
}

template <typename Repeated, typename Predicate>
void erase_where(Repeated& items, const Predicate& predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

void prune(onnx::GraphProto& graph) {
  std::set<std::string> needed;
  for (const onnx::ValueInfoProto& output : graph.output()) needed.insert(output.name());
  const auto is_unused = [&](const onnx::NodeProto& node) {
    return std::ranges::none_of(node.output(), [&](const auto& y) { return needed.contains(y); });
  };
  for (int i = graph.node_size() - 1; i >= 0; --i) {
    const onnx::NodeProto& node = graph.node(i);
    if (!is_unused(node)) needed.insert(node.input().begin(), node.input().end());
  }
  erase_where(*graph.mutable_node(), is_unused);
  erase_where(*graph.mutable_initializer(),
              [&](const auto& tensor) { return !needed.contains(tensor.name()); });
}

}  // namespace

int64_t onnx_code(DType dtype) {
  using Proto = onnx::TensorProto;
  switch (dtype) {
    case DType::boolean: return Proto::BOOL;
    case DType::int8: return Proto::INT8;
    case DType::int16: return Proto::INT16;
    case DType::int32: return Proto::INT32;
    case DType::int64: return Proto::INT64;
    case DType::uint8: return Proto::UINT8;
    case DType::uint16: return Proto::UINT16;
    case DType::uint32: return Proto::UINT32;
    case DType::uint64: return Proto::UINT64;
    case DType::float16: return Proto::FLOAT16;
    case DType::bfloat16: return Proto::BFLOAT16;
    case DType::float32: return Proto::FLOAT;
    case DType::float64: return Proto::DOUBLE;
  }
  return Proto::UNDEFINED;
}

struct OnnxBuilder::Body {
  onnx::ModelProto model;
  onnx::GraphProto& graph = *model.mutable_graph();
  LazyTensors data;  ///< Of the initialisers.
  std::set<std::string> names;
  std::map<std::string, int> uses_of_stem;
  std::map<std::pair<TensorType, std::string>, std::string> constants;
  /// What a node's result is called in the file, if it became an output.
  std::map<std::string, std::string> renamed;

  void claim(const std::string& name) {
    if (name.empty() || !names.insert(name).second) {
      throw Error(fmt::format(
          "ONNX export: inputs, outputs and state need names of their own, and '{}' is none",
          name));
    }
  }

  /// The leading slash keeps these apart from the names that people choose.
  std::string fresh_name(const std::string& stem) {
    const int earlier = uses_of_stem[stem]++;
    return earlier == 0 ? "/" + stem : fmt::format("/{}_{}", stem, earlier);
  }

  void rename(std::string& value) const {
    if (const auto found = renamed.find(value); found != renamed.end()) value = found->second;
  }
};

OnnxBuilder::OnnxBuilder(Purpose purpose) : purpose_(purpose), body_(std::make_unique<Body>()) {
  body_->model.set_ir_version(kIrVersion);
  body_->model.add_opset_import()->set_version(kOpset);
  body_->model.set_producer_name("tutti");
  body_->model.set_producer_version(std::string(version()));
  body_->graph.set_name("main");
}

OnnxBuilder::~OnnxBuilder() = default;

void OnnxBuilder::input(const std::string& name, DType dtype, const std::vector<Dimension>& shape) {
  body_->claim(name);
  describe(*body_->graph.add_input(), name, dtype, shape);
}

void OnnxBuilder::state(const Variable& variable) {
  if (purpose_ == Purpose::dry_run) {
    body_->claim(variable.name());
  } else {
    initializer(variable.name(), variable.lazy().cast(variable.type().dtype));
  }
}

void OnnxBuilder::initializer(const std::string& name, const LazyTensor& data) {
  body_->claim(name);
  body_->graph.add_initializer()->set_name(name);
  body_->data[name] = data;
}

void OnnxBuilder::output(const std::string& name, const std::string& value, DType dtype,
                         const std::vector<Dimension>& shape) {
  const bool keeps_its_name = body_->names.contains(value) || body_->renamed.contains(value);
  body_->claim(name);
  body_->renamed[keeps_its_name ? node("Identity", {value}) : value] = name;
  describe(*body_->graph.add_output(), name, dtype, shape);
}

std::string OnnxBuilder::constant(const Tensor& data) {
  std::string unshared;
  std::string& name = data.type().bytes() <= kSharedConstantBytes
                          ? body_->constants[{data.type(), bytes_of(data)}]
                          : unshared;
  if (name.empty()) {
    name = body_->fresh_name("constant");
    initializer(name, data);
  }
  return name;
}

std::string OnnxBuilder::node(std::string_view op_type, const Names& inputs,
                              const Attributes& attributes) {
  const std::string& path = ModulePath::current();
  std::string name =
      body_->fresh_name(fmt::format("{}{}{}", path, path.empty() ? "" : "/", op_type));
  onnx::NodeProto& added = *body_->graph.add_node();
  added.set_name(name);
  added.set_op_type(std::string(op_type));
  for (const std::string& operand : inputs) added.add_input(operand);
  added.add_output(name);
  for (const auto& [key, value] : attributes) {
    onnx::AttributeProto& attribute = *added.add_attribute();
    attribute.set_name(key);
    set_attribute(attribute, value);
  }
  return name;
}

std::string OnnxBuilder::custom_node(std::string_view op_type, const Names& inputs) {
  constexpr const char* kDomain = "tutti";
  if (body_->model.opset_import_size() == 1) {
    onnx::OperatorSetIdProto& set = *body_->model.add_opset_import();
    set.set_domain(kDomain);
    set.set_version(1);
  }
  std::string name = node(op_type, inputs);
  body_->graph.mutable_node()->rbegin()->set_domain(kDomain);
  return name;
}

std::string OnnxBuilder::next_result() {
  onnx::NodeProto& latest = *body_->graph.mutable_node()->rbegin();
  latest.add_output(fmt::format("{}:{}", latest.name(), latest.output_size()));
  return *latest.output().rbegin();
}

void OnnxBuilder::save(const std::map<std::string, std::string>& metadata,
                       const std::filesystem::path& path) {
  for (onnx::NodeProto& added : *body_->graph.mutable_node()) {
    for (std::string& value : *added.mutable_input()) body_->rename(value);
    for (std::string& value : *added.mutable_output()) body_->rename(value);
  }
  prune(body_->graph);
  body_->model.clear_metadata_props();
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *body_->model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  save_model(body_->model, body_->data, path);
}

}  // namespace tutti
