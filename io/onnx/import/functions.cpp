// Inlines a model's own functions, so that all later steps see one flat graph.

#include <fmt/core.h>

#include <map>
#include <tuple>

#include "core/base/error.h"
#include "io/onnx/format/protobuf.h"

namespace tutti {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int kMaxDepth = 64;
constexpr size_t kMaxNodes = 200'000;
constexpr size_t kMaxBytes = size_t{256} << 20;

// Fields that are newer than Debian's ONNX classes.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

/// Turns a function's nodes into those of one call.
class Expansion {
 public:
  Expansion(const onnx::NodeProto& call, const onnx::FunctionProto& function, std::string prefix)
      : prefix_(std::move(prefix)) {
    if (call.input_size() > function.input_size() || call.output_size() > function.output_size()) {
      throw InputError(fmt::format("the function '{}' is called with too many inputs or outputs",
                                   function.name()));
    }
    for (int i = 0; i < function.input_size(); ++i) {
      names_[function.input(i)] = i < call.input_size() ? call.input(i) : "";
    }
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty() || names_.emplace(function.output(i), call.output(i)).second) {
        continue;
      }
      onnx::NodeProto& copy = *copies_.Add();
      copy.set_op_type("Identity");
      copy.add_input(names_[function.output(i)]);
      copy.add_output(call.output(i));
    }
    for (const std::string& bytes : field_of(function, kFunctionDefaults)) {
      if (onnx::AttributeProto given; given.ParseFromString(bytes)) given_[given.name()] = given;
    }
    for (const onnx::AttributeProto& given : call.attribute()) given_[given.name()] = given;
  }

  Nodes expand(Nodes body, size_t& bytes) {
    for (onnx::NodeProto& node : body) adapt(node, bytes);
    body.MergeFrom(copies_);
    return body;
  }

 private:
  void rename(std::string& name) const {
    if (name.empty()) return;
    const auto found = names_.find(name);
    name = found != names_.end() ? found->second : prefix_ + name;
  }

  void adapt(onnx::NodeProto& node, size_t& bytes) const {
    if (!node.name().empty()) node.set_name(prefix_ + node.name());
    for (std::string& name : *node.mutable_input()) rename(name);
    for (std::string& name : *node.mutable_output()) rename(name);
    auto attributes = std::move(*node.mutable_attribute());
    node.clear_attribute();
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) adapt(*attribute.mutable_g(), bytes);
        *node.add_attribute() = std::move(attribute);
      } else if (const auto given = given_.find(attribute.ref_attr_name()); given != given_.end()) {
        (*node.add_attribute() = given->second).set_name(attribute.name());
      }
    }
    bytes += node.ByteSizeLong();
    if (bytes > kMaxBytes) {
      throw InputError(fmt::format("its functions expand to over {} MiB", kMaxBytes >> 20));
    }
  }

  void adapt(onnx::GraphProto& graph, size_t& bytes) const {
    graph.clear_value_info();
    for (onnx::ValueInfoProto& port : *graph.mutable_input()) rename(*port.mutable_name());
    for (onnx::ValueInfoProto& port : *graph.mutable_output()) rename(*port.mutable_name());
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    for (onnx::NodeProto& node : *graph.mutable_node()) adapt(node, bytes);
  }

  std::string prefix_;
  std::map<std::string, std::string> names_;
  std::map<std::string, onnx::AttributeProto> given_;
  Nodes copies_;  ///< For outputs that are also inputs.
};

class Inliner {
 public:
  explicit Inliner(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[{function.domain(), function.name(), field_of(function, kFunctionOverload)}] =
          &function;
    }
  }

  void flatten(onnx::GraphProto& graph, int depth) {
    Nodes nodes = std::move(*graph.mutable_node());
    graph.clear_node();
    append(std::move(nodes), graph, depth);
  }

 private:
  void append(Nodes nodes, onnx::GraphProto& graph, int depth) {
    if (depth > kMaxDepth) {
      throw InputError(
          fmt::format("its functions call themselves, or nest over {} deep", kMaxDepth));
    }
    for (onnx::NodeProto& node : nodes) {
      const auto found =
          functions_.find({node.domain(), node.op_type(), field_of(node, kNodeOverload)});
      if (found == functions_.end()) {
        for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
          if (attribute.has_g()) flatten(*attribute.mutable_g(), depth + 1);
        }
        *graph.add_node() = std::move(node);
        continue;
      }
      const onnx::FunctionProto& function = *found->second;
      nodes_ += function.node_size() + 1;
      bytes_ += function.ByteSizeLong();
      if (nodes_ > kMaxNodes || bytes_ > kMaxBytes) {
        throw InputError(fmt::format("its functions expand to over {} nodes or {} MiB", kMaxNodes,
                                     kMaxBytes >> 20));
      }
      Expansion call(node, function, fmt::format("/{}.{}/", function.name(), calls_++));
      append(call.expand(function.node(), bytes_), graph, depth + 1);
    }
  }

  using Key = std::tuple<std::string, std::string, std::vector<std::string>>;
  std::map<Key, const onnx::FunctionProto*> functions_;
  size_t nodes_ = 0;
  size_t bytes_ = 0;
  int calls_ = 0;
};

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Inliner(model).flatten(*model.mutable_graph(), 0);
  std::map<std::string, int64_t> versions;
  for (const auto& opset : model.opset_import()) versions[opset.domain()] = opset.version();
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const auto& opset : function.opset_import()) {
      // ONNX requires a function's operators to mean the same in the model's opset.
      if (versions.emplace(opset.domain(), opset.version()).second)
        *model.add_opset_import() = opset;
    }
  }
  model.clear_functions();
}

}  // namespace tutti
