#include "core/compile/lower_precision.h"

#include "core/compile/rewrite.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

bool is_product(const Node& node) {
  return is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::Attention,
            op::AttentionGrad>(node.op) &&
         node.types[0].dtype == DType::float32;
}

/// Attention's logarithms of sums are too coarse in 16 bits.
bool needs_range(const Graph& graph, Value value) {
  return is<op::Attention>(graph.producer(value).op) && value.result == 1;
}

/// Expands recurrences, so that their products are narrowed and their cells are not.
Graph with_products_laid_open(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const Tensors& operands) {
    return is<op::Recurrence, op::RecurrenceGrad>(node.op) ? decompose(node.op, operands)
                                                           : perform(node.op, operands);
  });
}

bool is_pooling(const Node& node) { return is<op::Pool, op::PoolGrad>(node.op); }

/// The values to keep narrow: those that come from a product and go to a product or a pool.
ValueMap<bool> activations(const Graph& graph) {
  std::vector<bool> follows_product(graph.nodes.size());
  ValueMap<bool> kept_narrow(graph, false);
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    follows_product[n] = is_product(node);
    for (const Value input : node.inputs) {
      if (!follows_product[input.node]) continue;
      follows_product[n] = true;
      if ((is_product(node) || is_pooling(node)) && graph.type(input).dtype == DType::float32 &&
          !needs_range(graph, input)) {
        kept_narrow[graph.viewed(input)] = true;
      }
    }
  }
  return kept_narrow;
}

/// Casts beneath any views, so that a weight and its transpose share one narrow copy.
Tensor narrowed(const Tensor& x, DType narrow) {
  Trace& trace = *Trace::current();
  const Value value = trace.value(x);
  const Node node = trace.graph().producer(value);
  if (x.dtype() == narrow || !is_view(node.op) || is<op::Slice>(node.op)) return cast(x, narrow);
  return perform(node.op, {narrowed(trace.tensor(node.inputs[0]), narrow)})[0];
}

}  // namespace

Tensors with_lower_precision(DType narrow, const Function& function, const Tensors& arguments) {
  const Graph graph = with_products_laid_open(trace(function, types_of(arguments)));
  const ValueMap<bool> kept_narrow = activations(graph);
  // Here a float32 value of the graph may be stood in for by a narrow one.
  return replay(graph, arguments, [&](const Node& node, Tensors operands) {
    for (size_t i = 0; i < operands.size() && !is_view(node.op) && !is_pooling(node); ++i) {
      operands[i] = is_product(node) && !needs_range(graph, node.inputs[i])
                        ? narrowed(operands[i], narrow)
                        : cast(operands[i], graph.type(node.inputs[i]).dtype);
    }
    Tensors results = perform(node.op, operands);
    const auto n = static_cast<int>(&node - graph.nodes.data());
    for (int i = 0; i < std::ssize(results); ++i) {
      if (kept_narrow[Value{n, i}] && !is<op::CallOut>(node.op))
        results[i] = cast(results[i], narrow);
    }
    return results;
  });
}

}  // namespace tutti
