#include "core/compile/mixed_precision.h"

#include <algorithm>

#include "core/compile/rewrite.h"
#include "core/ops/composites/scan.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

Autocast autocast_of(const Op& op) {
  if (const auto* composite = op_cast<op::Composite>(op)) return (*composite)->autocast();
  const bool multiplies = is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad>(op);
  return multiplies ? Autocast::half : Autocast::float32;
}

bool is_matmul(const Node& node) {
  return autocast_of(node.op) == Autocast::half && node.types[0].dtype == DType::float32;
}

/// Which nodes are matmuls to run in 16 bits. Those that compute angles, as in RoPE, are not: 16
/// bits leave too few digits of a position such as 2,047 for its sine. Nor are those of constants
/// alone.
std::vector<bool> downcast_matmuls(const Graph& graph) {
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
    lowered[n] = is_matmul(node) && varies[n] && !(is_angle[n] && is<op::MatMul>(node.op));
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

bool needs_range(const Graph& graph, Value value) {
  const auto* composite = op_cast<op::Composite>(graph.producer(value).op);
  return composite != nullptr && (*composite)->keeps_float32(value.result);
}

Graph decomposed_for_autocast(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const Tensors& operands) {
    return autocast_of(node.op) == Autocast::decomposed
               ? std::get<op::Composite>(node.op)->decompose(operands)
               : perform(node.op, operands);
  });
}

bool is_pooling(const Node& node) { return is<op::Pool, op::PoolGrad>(node.op); }

/// The values to keep in 16 bits: those that come from a matmul and go to a matmul or a pool.
ValueMap<bool> activations(const Graph& graph, const std::vector<bool>& lowered) {
  std::vector<bool> follows_matmul(graph.nodes.size());
  ValueMap<bool> kept_in_half(graph, false);
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    follows_matmul[n] = lowered[n];
    for (const Value input : node.inputs) {
      if (!follows_matmul[input.node]) continue;
      follows_matmul[n] = true;
      if ((lowered[n] || is_pooling(node)) && graph.type(input).dtype == DType::float32 &&
          !needs_range(graph, input)) {
        kept_in_half[graph.viewed(input)] = true;
      }
    }
  }
  return kept_in_half;
}

/// Casts beneath any views, so that a weight and its transpose share one downcast copy.
Tensor downcast(const Tensor& x, DType low_precision) {
  Trace& trace = *Trace::current();
  const Value value = trace.value(x);
  const Node node = trace.graph().producer(value);
  if (x.dtype() == low_precision || !is_view(node.op) || is<op::Slice>(node.op))
    return cast(x, low_precision);
  return perform(node.op, {downcast(trace.tensor(node.inputs[0]), low_precision)})[0];
}

Op with_lowered_body(const Op& op, DType low_precision) {
  const auto* scan = op_cast<op::Scan>(op);
  if (scan == nullptr) return op;
  return scan->with_body([low_precision, body = scan->body](const Tensors& arguments) {
    return with_lower_precision(low_precision, *body, arguments);
  });
}

}  // namespace

Tensors with_lower_precision(DType low_precision, const Function& function,
                             const Tensors& arguments) {
  const Graph graph = decomposed_for_autocast(trace(function, types_of(arguments)));
  const std::vector<bool> lowered = downcast_matmuls(graph);
  const ValueMap<bool> kept_in_half = activations(graph, lowered);
  // Here a 16-bit value may stand in for a float32 value of the graph.
  return replay(graph, arguments, [&](const Node& node, Tensors operands) {
    const auto n = static_cast<int>(&node - graph.nodes.data());
    for (size_t i = 0; i < operands.size() && !is_view(node.op) && !is_pooling(node); ++i) {
      operands[i] = lowered[n] && !needs_range(graph, node.inputs[i])
                        ? downcast(operands[i], low_precision)
                        : cast(operands[i], graph.type(node.inputs[i]).dtype);
    }
    Tensors results = perform(with_lowered_body(node.op, low_precision), operands);
    for (int i = 0; i < std::ssize(results); ++i) {
      if (kept_in_half[Value{n, i}] && !is<op::CallOut>(node.op))
        results[i] = cast(results[i], low_precision);
    }
    return results;
  });
}

}  // namespace tutti
