// From the plain data of model.h back to protobuf, on top of what was read.

#include <algorithm>
#include <set>

#include "core/base/overloaded.h"
#include "io/onnx/format/builder.h"
#include "io/onnx/format/protobuf.h"
#include "io/onnx/import/model.h"

namespace tutti::onnx_import {
namespace {

/// The first in which an initialiser need not be an input too.
constexpr int64_t kLeastIrVersion = 4;

void describe(const Port& port, onnx::ValueInfoProto& proto) {
  reparse(port.source, proto);
  proto.set_name(port.name);
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(onnx_code(port.dtype())));
  type.clear_shape();
  if (!port.shape) return;
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const Port::Dimension& size : *port.shape) {
    auto& axis = *shape.add_dim();
    if (const auto* number = std::get_if<int64_t>(&size)) {
      axis.set_dim_value(*number);
    } else if (!std::get<std::string>(size).empty()) {
      axis.set_dim_param(std::get<std::string>(size));
    }
  }
}

/// Edits remove attributes, and add numbers, texts, lists of integers and tensors.
void describe(const OnnxNode& node, onnx::NodeProto& proto) {
  reparse(node.source, proto);
  proto.set_op_type(node.type);
  if (!node.name.empty()) proto.set_name(node.name);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  const auto originals = std::move(*proto.mutable_attribute());
  proto.clear_attribute();
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    const auto original = std::find_if(originals.begin(), originals.end(),
                                       [&](const auto& given) { return given.name() == name; });
    if (original != originals.end()) {
      attribute = *original;
      continue;
    }
    attribute.set_name(name);
    std::visit(Overloaded{[&](int64_t number) {
                            attribute.set_type(onnx::AttributeProto::INT);
                            attribute.set_i(number);
                          },
                          [&](double number) {
                            attribute.set_type(onnx::AttributeProto::FLOAT);
                            attribute.set_f(static_cast<float>(number));
                          },
                          [&](const std::string& text) {
                            attribute.set_type(onnx::AttributeProto::STRING);
                            attribute.set_s(text);
                          },
                          [&](const Shape& numbers) {
                            attribute.set_type(onnx::AttributeProto::INTS);
                            attribute.mutable_ints()->Assign(numbers.begin(), numbers.end());
                          },
                          [&](const Tensor& tensor) {
                            attribute.set_type(onnx::AttributeProto::TENSOR);
                            store_tensor(tensor, *attribute.mutable_t());
                          },
                          [](const auto& /*other*/) {}},
               value);
  }
}

/// Returns the data of the initialisers.
LazyTensors describe(const OnnxGraph& graph, onnx::GraphProto& proto) {
  LazyTensors data;
  const auto listed_inputs = std::move(*proto.mutable_input());
  proto.clear_input();
  proto.clear_output();
  // Notes on inner values may hold a batch size, and every runtime can do without them. Those on
  // initialisers tell parameters from buffers.
  const auto notes = std::move(*proto.mutable_value_info());
  proto.clear_value_info();
  std::set<std::string> stored_names;
  for (const Stored& stored : graph.initializers) stored_names.insert(stored.name);
  for (const onnx::ValueInfoProto& note : notes) {
    if (stored_names.contains(note.name())) *proto.add_value_info() = note;
  }
  for (const Port& input : graph.inputs) describe(input, *proto.add_input());
  for (const Port& output : graph.outputs) describe(output, *proto.add_output());
  for (const OnnxNode& node : graph.nodes) describe(node, *proto.add_node());
  for (const Stored& stored : graph.initializers) {
    const auto* tensor = std::get_if<LazyTensor>(&stored.content);
    if (tensor == nullptr) continue;
    proto.add_initializer()->set_name(stored.name);
    data[stored.name] = *tensor;
    for (const onnx::ValueInfoProto& input : listed_inputs) {
      if (input.name() == stored.name) *proto.add_input() = input;
    }
  }
  return data;
}

}  // namespace

void write_model(const OnnxModel& model, const std::filesystem::path& path) {
  onnx::ModelProto proto;
  reparse(model.source, proto);
  proto.set_ir_version(std::max(proto.ir_version(), kLeastIrVersion));
  const LazyTensors data = describe(model.graph, *proto.mutable_graph());
  remove_source_traces(*proto.mutable_graph());
  proto.clear_metadata_props();
  for (const auto& [key, value] : model.metadata) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  save_model(proto, data, path);
}

}  // namespace tutti::onnx_import
