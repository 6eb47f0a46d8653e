#include "io/onnx/import/interpreter.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "io/onnx/import/operators.h"
#include "io/onnx/import/patterns.h"
#include "io/onnx/import/selections.h"

namespace tutti::onnx_import {
namespace {

/// Of operators, with loops unrolled.
constexpr int64_t kMaxSteps = 200'000;
constexpr int kMaxTracedNodes = 500'000;
constexpr int64_t kMaxElements = int64_t{1} << 34;

void require_modest(const Graph& graph, int first) {
  if (graph.size() > kMaxTracedNodes) {
    throw Error(
        fmt::format("the model has over {} ops once its loops are unrolled", kMaxTracedNodes));
  }
  for (int i = first; i < graph.size(); ++i) {
    const TensorType& type = graph.nodes[i].types.at(0);
    // An empty tensor's other sizes still become the bounds of loops.
    Shape sizes = type.shape;
    std::erase(sizes, 0);
    if (element_count(sizes) > kMaxElements) {
      throw Error(
          fmt::format("it needs a tensor {}, and the limit is 2^34 elements", to_string(type)));
    }
  }
}

OnnxValues lower_plainly(const Operator& row, NodeView node) {
  const OnnxValues results = row.lower(node).values;
  node.require_all_used(results.size());
  return results;
}

void collect_unsupported(const OnnxGraph& graph, std::map<std::string, Names>& found) {
  for (const OnnxNode& node : graph.nodes) {
    if (!node.domain.empty()) {
      found[node.domain + "." + node.type].push_back(node.label());
    } else if (find_operator(node.type) == nullptr) {
      found[node.type].push_back(node.label());
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute)) {
        collect_unsupported(**inner, found);
      }
    }
  }
}

}  // namespace

OnnxValue OnnxValue::of_sequence(Tensors items) {
  OnnxValue value;
  value.sequence = std::make_shared<const Tensors>(std::move(items));
  return value;
}

const Scope::Binding& Scope::operator[](const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->bindings_.find(name);
    if (found != scope->bindings_.end()) return found->second;
  }
  throw InputError(fmt::format("nothing defines the value '{}'", name));
}

Interpreter::Interpreter(int opset, Options options)
    : opset_(opset),
      float_type_(options.float_type),
      may_draw_(options.may_draw),
      folder_(std::move(options.arguments)) {}

DType Interpreter::working_type(DType declared) const {
  return is_floating(declared) ? float_type_.value_or(declared) : declared;
}

void Interpreter::spend(int64_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) {
    throw Error(fmt::format("the model has over {} steps once its loops are unrolled", kMaxSteps));
  }
}

Scope Interpreter::enter(const OnnxGraph& graph, const OnnxValues& inputs,
                         const Scope* outer) const {
  if (inputs.size() != graph.inputs.size()) {
    throw InputError(
        fmt::format("the graph takes {} inputs, not {}", graph.inputs.size(), inputs.size()));
  }
  Scope scope(outer);
  for (size_t i = 0; i < inputs.size(); ++i) scope.bind(graph.inputs[i].name, {inputs[i]});
  const std::map<std::string, int> reads = read_counts(graph);
  for (const Stored& stored : graph.initializers) {
    if (!reads.contains(stored.name)) continue;
    const LazyTensor& data = stored.data();
    // As a variable, a tensor that is still in its file is not read until a program runs.
    const Variable variable(stored.name, data.type());
    variable.load(data);
    scope.bind(stored.name, {cast(data.is_in_memory() ? data.load() : variable.value(),
                                  working_type(data.dtype()))});
  }
  return scope;
}

void Interpreter::run(const OnnxNode& node, Scope& scope) {
  const ModulePath path(node.label());
  try {
    const Graph& graph = Trace::current()->graph();
    const int first = graph.size();
    spend(1);
    const Operator* row = find_operator(node.type);
    if (row == nullptr || !node.domain.empty()) refuse(node.type, "it is not supported");
    const bool selects = meets_selection(node, scope, folder_);
    const OnnxValues results = selects ? lower_selected(*row, node, scope, *this)
                                       : lower_plainly(*row, NodeView(node, scope, *this));
    require_modest(graph, first);
    for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      if (!node.outputs[i].empty()) scope.bind(node.outputs[i], {results[i], &node});
    }
    // A pattern would be traced again from rows that no mask has been put over.
    if (const Tensor whole = selects ? Tensor() : recognise(node, scope, folder_); whole.defined())
      scope.bind(node.outputs[0], {whole, &node});
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find(" in '") != std::string_view::npos) throw InputError(error.what());
    throw InputError(fmt::format("{} in '{}': {}", node.type, node.label(), message));
  }
}

OnnxValues Interpreter::finish(const OnnxGraph& graph, Scope& scope) {
  for (const OnnxNode& node : graph.nodes) run(node, scope);
  OnnxValues outputs;
  for (const Port& output : graph.outputs) {
    if (!outputs.emplace_back(scope[output.name].value).selection) continue;
    throw InputError(fmt::format(
        "the size of the output '{}' depends on the data, as that of x[mask] does, and training "
        "needs it to follow from shapes and constants alone",
        output.name));
  }
  return outputs;
}

void require_support(const OnnxModel& model) {
  std::map<std::string, Names> found;
  collect_unsupported(model.graph, found);
  if (found.empty()) {
    if (model.opset == 0) throw InputError("the model names no version of ONNX's own operators");
    return;
  }
  constexpr size_t kShown = 8;
  std::string message = "the model has operators that are not supported (see docs/onnx.md):";
  for (const auto& [type, nodes] : found) {
    const std::span shown = std::span(nodes).first(std::min(nodes.size(), kShown));
    message += fmt::format("\n  {} in '{}'", type, fmt::join(shown, "', '"));
    if (nodes.size() > kShown) message += fmt::format(" and {} more", nodes.size() - kShown);
  }
  throw InputError(message);
}

Tensors output_tensors(const OnnxGraph& graph, const OnnxValues& results) {
  Tensors tensors;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].tensor.defined()) {
      throw InputError(fmt::format("the output '{}' is not a tensor", graph.outputs[i].name));
    }
    tensors.push_back(results[i].tensor);
  }
  return tensors;
}

Tensors trace_model(const OnnxModel& model, const Tensors& inputs, Interpreter::Options options) {
  Interpreter interpreter(model.opset, std::move(options));
  Scope scope = interpreter.enter(model.graph, {inputs.begin(), inputs.end()});
  return output_tensors(model.graph, interpreter.finish(model.graph, scope));
}

}  // namespace tutti::onnx_import
