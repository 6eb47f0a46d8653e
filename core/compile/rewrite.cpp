#include "core/compile/rewrite.h"

#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

bool has_effects(const Op& op) {
  const auto* call_out = std::get_if<op::CallOut>(&op);
  return call_out != nullptr ? !call_out->routine->is_pure() : is<op::Await>(op);
}

}  // namespace

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Value result : graph.results()) live[result.node] = true;
  for (int n = graph.size() - 1; n >= 0; --n) {
    if (has_effects(graph.nodes[n].op)) live[n] = true;
    if (!live[n]) continue;
    for (const Value input : graph.nodes[n].inputs) live[input.node] = true;
  }
  return live;
}

ValueMap<int> use_counts(const Graph& graph) {
  ValueMap<int> uses(graph);
  const std::vector<bool> live = live_nodes(graph);
  for (const Value result : graph.results()) ++uses[result];
  for (int n = 0; n < graph.size(); ++n) {
    if (!live[n]) continue;
    for (const Value input : graph.nodes[n].inputs) ++uses[input];
  }
  return uses;
}

Value repeated_row(const Graph& graph, Value value) {
  const Node& node = graph.producer(value);
  if (!is<op::Broadcast>(node.op)) return {};
  const TensorType& row = graph.type(node.inputs[0]);
  const bool is_row = row.rank() > 0 && row.count() == row.shape.back() &&
                      row.count() == node.types[0].shape.back();
  return is_row ? node.inputs[0] : Value();
}

Tensors replay(const Graph& graph, const Tensors& arguments, const RewriteRule& rule) {
  const std::vector<bool> live = live_nodes(graph);
  ValueMap<Tensor> traced(graph);
  for (int n = 0; n < graph.size(); ++n) {
    if (!live[n]) continue;
    const Node& node = graph.nodes[n];
    const ModulePath site(node.site);
    Tensors results;
    if (const auto* state = std::get_if<op::State>(&node.op)) {
      results = {state->variable.value()};
    } else if (const auto* input = std::get_if<op::Input>(&node.op)) {
      results = {arguments.at(input->index)};
    } else {
      results = rule(node, traced[node.inputs]);
    }
    for (int i = 0; i < std::ssize(results); ++i) traced[Value{n, i}] = results[i];
  }
  const auto result = [&](Value value) { return cast(traced[value], graph.type(value).dtype); };
  for (const Update& update : graph.updates) update.variable.assign(result(update.value));
  Tensors outputs;
  for (const Value output : graph.outputs) outputs.push_back(result(output));
  return outputs;
}

Graph rewrite(const Graph& graph, const RewriteRule& rule, const std::function<void()>& finish) {
  Trace trace;
  Tensors arguments(graph.input_types.size());
  for (const Node& node : graph.nodes) {
    if (const auto* input = std::get_if<op::Input>(&node.op))
      arguments[input->index] = trace.record(node.op, {})[0];
  }
  const Tensors outputs = replay(graph, arguments, rule);
  if (finish) finish();
  Graph result = trace.finish(outputs);
  result.input_types = graph.input_types;
  return result;
}

Function as_function(Graph graph) {
  return [graph = std::move(graph)](const Tensors& arguments) {
    return replay(graph, arguments, [](const Node& node, const Tensors& operands) {
      return perform(node.op, operands);
    });
  };
}

void carry_interface(const Graph& source, Graph& target,
                     const std::function<Value(Value)>& translate) {
  target.input_types = source.input_types;
  for (const Value output : source.outputs) target.outputs.push_back(translate(output));
  for (const Update& update : source.updates) {
    target.updates.push_back({update.variable, translate(update.value)});
  }
}

Graph reordered(Graph graph, const std::vector<int>& order) {
  std::vector<int> position(graph.nodes.size(), -1);
  const auto translate = [&](Value value) { return Value{position[value.node], value.result}; };
  Graph result;
  result.nodes.reserve(order.size());
  for (const int n : order) {
    for (Value& input : graph.nodes[n].inputs) input = translate(input);
    position[n] = result.add(std::move(graph.nodes[n])).node;
  }
  carry_interface(graph, result, translate);
  return result;
}

Graph without_dead_nodes(Graph graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<int> order;
  for (int n = 0; n < graph.size(); ++n) {
    if (live[n]) order.push_back(n);
  }
  return reordered(std::move(graph), order);
}

}  // namespace tutti
