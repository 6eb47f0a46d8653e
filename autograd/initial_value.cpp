#include "autograd/initial_value.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

/// Whether each element of the result depends only on numbers, and on its own random words.
bool is_elementwise(const Graph& graph, int64_t count) {
  return count > 1 && std::ranges::all_of(graph.nodes, [&](const Node& node) {
           const int64_t own = node.types.at(0).count();
           if (is<op::Constant>(node.op)) return own == 1;
           if (is<op::Broadcast>(node.op) && graph.type(node.inputs[0]).count() > 1) return false;
           return is<op::Broadcast, op::Reshape, op::Map, op::RandomBits>(node.op) &&
                  (own == 1 || own == count);
         });
}

/// Traces an elementwise graph on vectors of a range of its elements.
Tensors trace_range(const Graph& graph, int64_t first, int64_t count) {
  return replay(graph, {}, [&](const Node& node, const Tensors& operands) -> Tensors {
    if (node.types[0].count() == 1 || is<op::Map>(node.op)) return perform(node.op, operands);
    if (const auto* bits = op_cast<op::RandomBits>(node.op))
      return perform(op::RandomBits{count, bits->site},
                     {operands[0], operands[1], operands[2] + first});
    return {broadcast_to(flatten(operands[0]), {count})};
  });
}

Tensor run_once(const Function& function) {
  return Program(trace(function, {}), cpu_backend()).run()[0];
}

}  // namespace

LazyTensor initial_value(const Initializer& initializer, const TensorType& type,
                         const std::string& name, int64_t seed) {
  const Untraced now;
  const auto initialize = [=] {
    const ModulePath site(Site{name});
    const RandomKey key(seed);
    return initializer(type);
  };
  Graph graph;
  try {
    graph = without_dead_nodes(trace([&](const Tensors&) { return Tensors{initialize()}; }, {}));
  } catch (const Error&) {
    return initialize();  // It reads data, which a trace has none of.
  }
  const TensorType result = graph.type(graph.outputs[0]);
  // Data from the initialiser's own code may differ at each call, so the traced one is kept.
  if (!is_elementwise(graph, result.count()))
    return LazyTensor::computed(
        result, [whole = as_function(std::move(graph))] { return run_once(whole); });
  const std::optional<Scalar> number = graph.uniform_constant(graph.outputs[0]);
  if (number && number->real() == 0) return LazyTensor::zeros(result);
  return {result, [kept = std::make_shared<const Graph>(std::move(graph))](
                      int64_t first, int64_t count, std::byte* out) {
            const auto range = [&](const Tensors&) { return trace_range(*kept, first, count); };
            LazyTensor(run_once(range)).read(0, count, out);
          }};
}

}  // namespace tutti
