#pragma once

// The importer's core: walks the nodes of an ONNX graph and calls tutti's ops, inside the open
// trace.

#include <unordered_map>

#include "core/graph/variable.h"
#include "io/onnx/import/constant_folder.h"
#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

struct Selection;

/// A tensor, a sequence of them, or nothing.
struct OnnxValue {
  OnnxValue() = default;
  OnnxValue(Tensor given) : tensor(std::move(given)) {}
  static OnnxValue of_sequence(Tensors items);

  bool is_absent() const { return !tensor.defined() && !sequence; }

  Tensor tensor;
  std::shared_ptr<const Tensors> sequence;
  std::shared_ptr<const Selection> selection;  ///< If only some of the tensor's rows count.
};
using OnnxValues = std::vector<OnnxValue>;

/// The values of one run of one graph, by name.
class Scope {
 public:
  struct Binding {
    OnnxValue value;
    const OnnxNode* maker = nullptr;
    Variable variable;  ///< If the value is one that training may assign to.
  };

  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  void bind(const std::string& name, Binding binding) { bindings_[name] = std::move(binding); }
  /// Also finds the values of the graphs around this one.
  const Binding& operator[](const std::string& name) const;

 private:
  const Scope* outer_;
  std::unordered_map<std::string, Binding> bindings_;
};

class Interpreter {
 public:
  struct Options {
    /// The type that stands in for every float type of the graph.
    std::optional<DType> float_type;
    /// The data of the trace's inputs, for a trace that will serve only those. Shapes and
    /// conditions may then depend on data.
    std::optional<Tensors> arguments;
    bool may_draw = true;  ///< Whether random operators are allowed.
  };

  Interpreter(int opset, Options options);

  /// The graph's inputs and initialisers, for its nodes to read.
  Scope enter(const OnnxGraph& graph, const OnnxValues& inputs, const Scope* outer = nullptr) const;
  /// Every fault is an `InputError` that names the node.
  void run(const OnnxNode& node, Scope& scope);
  /// Runs all the nodes, and returns the outputs.
  OnnxValues finish(const OnnxGraph& graph, Scope& scope);

  int opset() const { return opset_; }
  bool may_draw() const { return may_draw_; }
  DType working_type(DType declared) const;
  ConstantFolder& folder() { return folder_; }
  /// Counts a step towards the limit on a model's length.
  void spend(int64_t steps);

 private:
  int opset_;
  std::optional<DType> float_type_;
  bool may_draw_;
  ConstantFolder folder_;
  int64_t steps_ = 0;
};

/// Throws one `InputError` that lists every operator that is not supported, with its nodes.
void require_support(const OnnxModel& model);

/// Traces a whole model whose inputs and outputs are tensors.
Tensors trace_model(const OnnxModel& model, const Tensors& inputs, Interpreter::Options options);

/// The tensors among a graph's results. Throws an `InputError` if one is something else.
Tensors output_tensors(const OnnxGraph& graph, const OnnxValues& results);

}  // namespace tutti::onnx_import
