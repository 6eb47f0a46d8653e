#include <algorithm>

#include <set>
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
      : graph_(graph), backend_(backend), composite_kernels_(composite_kernels) {
    for (const Node& node : graph.nodes) {
      if (const auto* bits = op_cast<op::RandomBits>(node.op)) drawn_sites_.insert(bits->site);
    }
  }

  bool has_work() const {
    return std::ranges::any_of(graph_.nodes,
                               [this](const Node& node) { return lacks_kernel(node); });
  }

  Tensors operator()(const Node& node, Tensors operands) const {
    if (!lacks_kernel(node)) return perform(node.op, operands);
    const auto* composite = op_cast<op::Composite>(node.op);
    if (composite != nullptr && (*composite)->decomposes_in_half())
      return (*composite)->decompose(operands);
    // A composite is upcast first: there may be a kernel for that, and if not, its sums and
    // exponentials need the range.
    bool was_half = false;
    for (Tensor& operand : operands) {
      if (!is_half(operand.dtype())) continue;
      operand = cast(operand, DType::float32);
      was_half = true;
    }
    Tensors results = was_half ? perform(node.op, operands) : (*composite)->decompose(operands);
    for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], node.types[i].dtype);
    return results;
  }

 private:
  bool lacks_kernel(const Node& node) const {
    if (is<op::Scan>(node.op)) return !composite_kernels_ || !can_loop(graph_.call(node), backend_);
    if (const auto* composite = op_cast<op::Composite>(node.op)) {
      // If any part of a draw's forward or backward pass is decomposed, all are, so that they
      // agree.
      const std::optional<uint64_t> site = (*composite)->random_site();
      return !composite_kernels_ || (site && drawn_sites_.contains(*site)) ||
             !backend_.supports(graph_.call(node));
    }
    const bool computes = is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::Pool,
                             op::PoolGrad, op::Scatter>(node.op);
    return computes && is_half(node.types[0].dtype) && !backend_.supports(graph_.call(node));
  }

  const Graph& graph_;
  const Backend& backend_;
  bool composite_kernels_;
  std::set<uint64_t> drawn_sites_;
};

}  // namespace

Graph decompose_unsupported(Graph graph, const Backend& backend, bool composite_kernels) {
  // A definition may itself use composites.
  while (true) {
    const Decomposer decomposer(graph, backend, composite_kernels);
    if (!decomposer.has_work()) break;
    graph = rewrite(graph, decomposer);
  }
  const auto is_lowered = [&](const Node& node) {
    return is_composite(node.op) && backend.lowers(graph.call(node));
  };
  if (std::ranges::none_of(graph.nodes, is_lowered)) return graph;
  return rewrite(graph, [&](const Node& node, const Tensors& operands) {
    return is_lowered(node) ? backend.lower(graph.call(node), operands)
                            : perform(node.op, operands);
  });
}

}  // namespace tutti
