#include "core/compile/lower_precision.h"

#include <algorithm>

#include "core/compile/rewrite.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

bool is_product(const Node& node) {
  return is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::Attention,
            op::AttentionGrad>(node.op) &&
         node.types[0].dtype == DType::float32;
}

/// Which nodes are products to do in 16 bits. Those that make angles are not: a sine keeps none of
/// the digits that are left of a position such as 2,047. Nor are those of constants alone.
std::vector<bool> lowered_products(const Graph& graph) {
  std::vector<bool> varies(graph.nodes.size());
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    varies[n] = is<op::Input, op::State, op::RandomBits, op::CallOut>(node.op) ||
                std::ranges::any_of(node.inputs, [&](Value x) -> bool { return varies[x.node]; });
  }
  std::vector<bool> is_angle(graph.nodes.size());
  std::vector<bool> lowered(graph.nodes.size());
  for (int n = graph.size() - 1; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    lowered[n] = is_product(node) && varies[n] && !(is_angle[n] && is<op::MatMul>(node.op));
    const auto* map = std::get_if<op::Map>(&node.op);
    const bool takes_angle =
        map != nullptr && (map->scalar == ScalarOp::sin || map->scalar == ScalarOp::cos);
    const bool passes_on =
        map != nullptr || is_view(node.op) || is<op::Concat, op::Gather>(node.op);
    if (!takes_angle && !(is_angle[n] && passes_on)) continue;
    for (const Value input : node.inputs) is_angle[input.node] = true;
  }
  return lowered;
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
ValueMap<bool> activations(const Graph& graph, const std::vector<bool>& lowered) {
  std::vector<bool> follows_product(graph.nodes.size());
  ValueMap<bool> kept_narrow(graph, false);
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    follows_product[n] = lowered[n];
    for (const Value input : node.inputs) {
      if (!follows_product[input.node]) continue;
      follows_product[n] = true;
      if ((lowered[n] || is_pooling(node)) && graph.type(input).dtype == DType::float32 &&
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
  const std::vector<bool> lowered = lowered_products(graph);
  const ValueMap<bool> kept_narrow = activations(graph, lowered);
  // Here a float32 value of the graph may be stood in for by a narrow one.
  return replay(graph, arguments, [&](const Node& node, Tensors operands) {
    const auto n = static_cast<int>(&node - graph.nodes.data());
    for (size_t i = 0; i < operands.size() && !is_view(node.op) && !is_pooling(node); ++i) {
      operands[i] = lowered[n] && !needs_range(graph, node.inputs[i])
                        ? narrowed(operands[i], narrow)
                        : cast(operands[i], graph.type(node.inputs[i]).dtype);
    }
    Tensors results = perform(node.op, operands);
    for (int i = 0; i < std::ssize(results); ++i) {
      if (kept_narrow[Value{n, i}] && !is<op::CallOut>(node.op))
        results[i] = cast(results[i], narrow);
    }
    return results;
  });
}

}  // namespace tutti
