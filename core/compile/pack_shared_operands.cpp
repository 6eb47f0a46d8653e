// A matmul packs its right operand into panels, which takes about as long as multiplying a few rows
// by it. A recurrence multiplies a few rows by one weight at every step. Written as a batch of
// matmuls, one for each panel, the copy is a node of its own, and all the steps share it.

#include <map>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"

namespace tutti {

Graph pack_shared_operands(Graph graph, const Backend& backend) {
  constexpr int64_t kFewRows = 128;
  constexpr int kLeastSharers = 3;
  const std::optional<int64_t> width = backend.panel_width();
  const auto suits = [&](const Node& node) {
    const auto* matmul = std::get_if<op::MatMul>(&node.op);
    if (!width || matmul == nullptr || matmul->epilogue != Epilogue{}) return false;
    const auto& [dtype, shape] = node.types[0];
    return dtype == DType::float32 && shape.size() == 2 && shape[0] <= kFewRows &&
           shape[1] > *width && shape[1] % *width == 0;
  };
  std::map<Value, int> sharers;
  bool has_work = false;
  for (const Node& node : graph.nodes)
    has_work |= suits(node) && ++sharers[node.inputs[1]] >= kLeastSharers;
  if (!has_work) return graph;

  std::map<Value, Tensor> panels;
  return rewrite(graph, [&](const Node& node, const Tensors& operands) {
    if (!suits(node) || sharers[node.inputs[1]] < kLeastSharers) return perform(node.op, operands);
    const Tensor& a = operands[0];
    const Tensor& b = operands[1];
    const int64_t count = b.size(1) / *width;
    Tensor& shared = panels[node.inputs[1]];
    if (!shared.defined()) shared = transpose(reshape(b, {b.size(0), count, *width}), 0, 1);
    const Tensor strips =
        perform(node.op, {broadcast_to(a, {count, a.size(0), a.size(1)}), shared})[0];
    return Tensors{reshape(transpose(strips, 0, 1), node.types[0].shape)};
  });
}

}  // namespace tutti
