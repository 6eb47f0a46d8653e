#include "autograd/grad.h"

#include <fmt/core.h>

#include <algorithm>

#include "autograd/rules.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// The float values that change with any of `sources`.
ValueMap<bool> dependents(const Graph& graph, const Values& sources) {
  ValueMap<bool> depends(graph, false);
  for (const Value source : sources) depends[source] = true;
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (std::ranges::none_of(node.inputs, [&](Value input) { return depends[input]; })) continue;
    for (int i = 0; i < std::ssize(node.types); ++i) {
      if (is_floating(node.types[i].dtype)) depends[Value{n, i}] = true;
    }
  }
  return depends;
}

void accumulate(Tensor& total, const Tensor& term) {
  total = total.defined() ? total + term : term;
}

Values float_values(Trace& trace, const Tensors& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) {
    if (!is_floating(tensor.dtype()))
      refuse("grad", "it takes floats, not " + to_string(tensor.type()));
    values.push_back(trace.value(tensor));
  }
  return values;
}

/// Adds the gradients of a node's operands to `gradients`, if any of its results has one.
void propagate(Trace& trace, int n, const ValueMap<bool>& depends, ValueMap<Tensor>& gradients) {
  const Node node = trace.graph().nodes[n];
  Tensors x;
  Tensors y;
  Tensors dy;
  for (const Value input : node.inputs) x.push_back(trace.tensor(input));
  for (int i = 0; i < std::ssize(node.types); ++i) {
    y.push_back(trace.tensor({n, i}));
    dy.push_back(gradients[Value{n, i}]);
  }
  if (std::ranges::none_of(dy, &Tensor::defined) ||
      std::ranges::none_of(node.inputs, [&](Value input) { return depends[input]; })) {
    return;
  }
  const ModulePath site(Site{node.site.path, Phase::backward});
  // A rule traces every operand's gradient. The compiler drops those that nothing uses.
  const Tensors dx = backward(node.op, x, y, dy);
  for (size_t i = 0; i < dx.size(); ++i) {
    if (dx[i].defined() && depends[node.inputs[i]]) accumulate(gradients[node.inputs[i]], dx[i]);
  }
}

}  // namespace

Tensors grad(const Tensor& y, const Tensors& with_respect_to) {
  if (y.count() != 1) refuse("grad", fmt::format("{} is not a single number", to_string(y.type())));
  return grad({y}, {ones(y.type())}, with_respect_to);
}

Tensors grad(const Tensors& ys, const Tensors& weights, const Tensors& with_respect_to) {
  Trace* trace = Trace::current();
  if (trace == nullptr || !std::ranges::all_of(with_respect_to, &Tensor::is_traced)) {
    refuse("grad", "it works on the arguments and variables of a traced function");
  }
  if (types_of(ys) != types_of(weights))
    refuse("grad", "each result needs a weight of its own type");

  const Values targets = float_values(*trace, ys);
  const Values sources = float_values(*trace, with_respect_to);
  const int forward_size = trace->graph().size();
  const ValueMap<bool> depends = dependents(trace->graph(), sources);
  ValueMap<Tensor> gradients(trace->graph());
  for (size_t i = 0; i < targets.size(); ++i) accumulate(gradients[targets[i]], weights[i]);
  for (int n = forward_size - 1; n >= 0; --n) propagate(*trace, n, depends, gradients);
  return gradients[sources];
}

}  // namespace tutti
