#include <algorithm>
#include <set>
#include <utility>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"

namespace tutti {
namespace {

enum class Dependence : uint8_t { constant, invariant, iteration };

/// What each node of a scan's body depends on, at the most.
std::vector<Dependence> dependences(const Graph& body, const op::Scan& scan) {
  std::vector<Dependence> all;
  for (const Node& node : body.nodes) {
    Dependence most = Dependence::constant;
    if (const auto* input = op_cast<op::Input>(node.op))
      most = input->index < scan.first_invariant() ? Dependence::iteration : Dependence::invariant;
    for (const Value input : node.inputs) most = std::max(most, all[input.node]);
    all.push_back(most);
  }
  return all;
}

/// Computes the body's invariant values in the open trace, and makes them further operands.
void hoist_invariants(Graph& body, const op::Scan& scan, Tensors& operands) {
  const std::vector<Dependence> depends = dependences(body, scan);
  ValueMap<Tensor> outside(body);
  std::set<int> hoisted;
  for (int n = 0; n < body.size(); ++n) {
    const Node& node = body.nodes[n];
    if (depends[n] != Dependence::iteration) {
      const auto* input = op_cast<op::Input>(node.op);
      const Tensors results = input != nullptr ? Tensors{operands[input->index]}
                                               : perform(node.op, outside[node.inputs]);
      for (int i = 0; i < std::ssize(results); ++i) outside[Value{n, i}] = results[i];
      continue;
    }
    for (const Value input : node.inputs) {
      const Node& source = body.producer(body.viewed(input));
      if (depends[input.node] == Dependence::invariant && !is_stored(source.op) &&
          source.types.size() == 1) {
        hoisted.insert(body.viewed(input).node);
      }
    }
  }
  for (const int n : hoisted) {
    const TensorType type = body.nodes[n].types[0];
    body.nodes[n] = {
        op::Input{static_cast<int>(operands.size()), type, row_major(type.shape)}, {}, {type}};
    body.input_types.push_back(type);
    operands.push_back(outside[Value{n}]);
  }
}

}  // namespace

Graph specialise_scans(Graph graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return is<op::Scan>(node.op); }))
    return graph;
  const ValueMap<int> uses = use_counts(graph);
  return rewrite(graph, [&](const Node& node, Tensors operands) {
    const auto* scan = op_cast<op::Scan>(node.op);
    if (scan == nullptr) return perform(node.op, operands);

    Graph body = trace(*scan->body, scan->step_types(types_of(operands)));
    const auto n = static_cast<int>(&node - graph.nodes.data());
    const Values outputs = std::exchange(body.outputs, {});
    std::vector<int> kept;
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (i >= scan->carries && uses[Value{n, i}] == 0) continue;
      kept.push_back(i);
      body.outputs.push_back(outputs[i]);
    }
    body = without_dead_nodes(simplify(body));
    hoist_invariants(body, *scan, operands);

    const Tensors scanned = perform(scan->with_body(as_function(std::move(body))), operands);
    Tensors results(outputs.size());
    for (size_t i = 0; i < kept.size(); ++i) results[kept[i]] = scanned[i];
    return results;
  });
}

}  // namespace tutti
