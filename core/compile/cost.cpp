#include "core/compile/cost.h"

#include <algorithm>

namespace tutti {

int64_t flops(const Graph& graph, const Node& node) {
  const auto operand = [&](int i) -> const TensorType& { return graph.type(node.inputs[i]); };
  const auto convolution = [](const TensorType& output, const TensorType& weight) {
    return 2 * output.count() * element_count({weight.shape.begin() + 1, weight.shape.end()});
  };
  if (is<op::MatMul>(node.op)) return 2 * node.types[0].count() * operand(0).shape.back();
  if (is<op::Conv>(node.op)) return convolution(node.types[0], operand(1));
  if (is<op::ConvInputGrad>(node.op)) return convolution(operand(0), operand(1));
  if (is<op::ConvWeightGrad>(node.op)) return convolution(operand(1), node.types[0]);
  if (is<op::Attention, op::AttentionGrad>(node.op)) {
    const int first = is<op::Attention>(node.op) ? 0 : 3;
    const Shape& queries = operand(first).shape;
    const int64_t keys = operand(first + 1).shape[2];
    const bool is_causal = first == 0 ? std::get<op::Attention>(node.op).is_causal
                                      : std::get<op::AttentionGrad>(node.op).attention.is_causal;
    const int64_t diagonal = is_causal ? std::min(queries[2], keys) : 0;
    const int64_t seen = is_causal
                             ? (diagonal * (diagonal + 1) / 2) + ((queries[2] - diagonal) * keys)
                             : queries[2] * keys;
    const int64_t scores = queries[0] * queries[1] * seen;
    const int64_t forward =
        2 * scores * (operand(first + 1).shape[3] + operand(first + 2).shape[3]);
    return first == 0 ? forward : 2 * forward;
  }
  return 0;
}

int64_t estimated_cost(const Graph& graph, const Node& node) {
  if (is_stored(node.op) || is_view(node.op)) return 0;
  constexpr int64_t kFlopsPerElementMoved = 16;
  int64_t elements = 0;
  for (const TensorType& type : node.types) elements += type.count();
  if (!node.inputs.empty()) elements += graph.type(node.inputs[0]).count();
  return flops(graph, node) + (kFlopsPerElementMoved * elements);
}

}  // namespace tutti
