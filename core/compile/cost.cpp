#include "core/compile/cost.h"

#include <algorithm>
#include "core/graph/chain.h"
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"

namespace tutti {

int64_t flops(const Graph& graph, const Node& node) {
  const auto operand = [&](int i) -> const TensorType& { return graph.type(node.inputs[i]); };
  const auto convolution = [](const TensorType& output, const TensorType& weight) {
    return 2 * output.count() * element_count({weight.shape.begin() + 1, weight.shape.end()});
  };
  if (is<op::MatMul>(node.op)) return 2 * node.types[0].count() * operand(0).shape.back();
  if (const auto* chain = op_cast<op::Chain>(node.op)) return chain->body->flops;
  if (is<op::Conv>(node.op)) return convolution(node.types[0], operand(1));
  if (is<op::ConvInputGrad>(node.op)) return convolution(operand(0), operand(1));
  if (is<op::ConvWeightGrad>(node.op)) return convolution(operand(1), node.types[0]);
  if (const auto* composite = op_cast<op::Composite>(node.op)) {
    TensorTypes operands;
    for (const Value input : node.inputs) operands.push_back(graph.type(input));
    const auto* scan = op_cast<op::Scan>(node.op);
    if (scan == nullptr) return (*composite)->flops(operands);
    const Graph body = trace(*scan->body, scan->step_types(operands));
    int64_t total = 0;
    for (const Node& inner : body.nodes) total += flops(body, inner);
    return total * scan->length(operands);
  }
  return 0;
}

int64_t bytes_moved(const Call& call) {
  int64_t bytes = 0;
  const auto count = [&](const Operand& x, int64_t elements) {
    bytes += elements * static_cast<int64_t>(size_of(x.type.dtype));
  };
  for (const Call& part : parts_of(call)) {
    std::vector<int64_t> read;
    for (const auto& [type, layout] : part.inputs)
      read.push_back(distinct_count(type.shape, layout.strides));
    // A gather reads only the entries that it takes.
    if (is<op::Gather>(part.op)) read[0] = part.outputs[0].type.count();
    const auto* loop = op_cast<op::Fused>(part.op);
    for (int i = 0; loop != nullptr && i < std::ssize(loop->instructions); ++i) {
      if (const auto* gather = loop->action<op::Fused::Gather>(i)) {
        const int64_t indices = read[loop->action<op::Fused::Load>(gather->index)->input];
        read[gather->input] = std::min(read[gather->input] * indices, element_count(loop->shape));
      }
    }
    for (size_t i = 0; i < part.inputs.size(); ++i) count(part.inputs[i], read[i]);
    for (const Operand& output : part.outputs) count(output, output.type.count());
  }
  return bytes;
}

int64_t cost_of(ScalarOp scalar) {
  using enum ScalarOp;
  for (const ScalarOp vectorised : {divide, sqrt, exp, log, tanh, erf, sigmoid}) {
    if (scalar == vectorised) return 8;
  }
  const bool rounds = scalar == floor || scalar == ceil || scalar == round;
  return scalar == fmod || (row_of(scalar).kind == ScalarKind::real && !rounds) ? 256 : 1;
}

bool is_barrier(const Op& op) {
  return !is_stored(op) && !is_view(op) && (!is_generated(op) || is<op::Pool, op::PoolGrad>(op));
}

bool is_generated(const Op& op) {
  return !is_stored(op) && !is_view(op) && !is_composite(op) &&
         !is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::CallOut, op::Await,
             op::Chain>(op);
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
