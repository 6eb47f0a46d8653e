#include <algorithm>

#include "core/compile/bind_scan.h"
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

class Decomposer {
 public:
  Decomposer(const Graph& graph, const Backend& backend, bool composite_kernels)
      : graph_(graph), backend_(backend), composite_kernels_(composite_kernels) {}

  bool has_work() const {
    return std::ranges::any_of(graph_.nodes,
                               [this](const Node& node) { return lacks_kernel(node); });
  }

  Tensors operator()(const Node& node, Tensors operands) const {
    if (!lacks_kernel(node)) return perform(node.op, operands);
    if (const auto* scan = op_cast<op::Scan>(node.op)) return scan->decompose(operands);
    // A composite is upcast first: there may be a kernel for that, and if not, its sums and
    // exponentials need the range.
    bool was_half = false;
    for (Tensor& operand : operands) {
      if (!is_half(operand.dtype())) continue;
      operand = cast(operand, DType::float32);
      was_half = true;
    }
    Tensors results = was_half ? perform(node.op, operands)
                               : std::get<op::Composite>(node.op)->decompose(operands);
    for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], node.types[i].dtype);
    return results;
  }

 private:
  bool lacks_kernel(const Node& node) const {
    if (is<op::Scan>(node.op)) return !composite_kernels_ || !can_loop(graph_.call(node), backend_);
    if (is_composite(node.op)) return !composite_kernels_ || !backend_.supports(graph_.call(node));
    const bool computes = is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::Pool,
                             op::PoolGrad, op::Scatter>(node.op);
    return computes && is_half(node.types[0].dtype) && !backend_.supports(graph_.call(node));
  }

  const Graph& graph_;
  const Backend& backend_;
  bool composite_kernels_;
};

}  // namespace

Graph decompose_unsupported(Graph graph, const Backend& backend, bool composite_kernels) {
  // A definition may itself use composites.
  while (true) {
    const Decomposer decomposer(graph, backend, composite_kernels);
    if (!decomposer.has_work()) return graph;
    graph = rewrite(graph, decomposer);
  }
}

}  // namespace tutti
