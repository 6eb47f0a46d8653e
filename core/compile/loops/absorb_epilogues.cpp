#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"

namespace tutti {
namespace {

/// A matmul, with what it has absorbed so far.
struct Matmul {
  int node;
  Epilogue epilogue;
  Values operands;
  size_t through = 0;  ///< Which operand of the latest sum it is.
};

class Absorber {
 public:
  Absorber(const Graph& graph, const Backend& backend)
      : graph_(graph), backend_(backend), uses_(use_counts(graph)), matmuls_(graph.nodes.size()) {}

  Graph run() && {
    bool has_work = false;
    for (int n = 0; n < graph_.size(); ++n) {
      const Node& node = graph_.nodes[n];
      matmuls_[n] = matmul_for(n);
      has_work |= (matmuls_[n] && is<op::Map>(node.op)) || absorbs_upcast(node);
    }
    if (!has_work) return graph_;
    return rewrite(graph_, [this](const Node& node, const Tensors& operands) {
      return replace(node, operands);
    });
  }

 private:
  std::optional<Matmul> only_use_of(Value value) const {
    return uses_[value] == 1 ? matmuls_[value.node] : std::nullopt;
  }

  /// The matmul that computes a node's elements, if there is one.
  std::optional<Matmul> matmul_for(int n) const {
    const Node& node = graph_.nodes[n];
    if (const auto* matmul = op_cast<op::MatMul>(node.op))
      return Matmul{n, matmul->epilogue, node.inputs};
    if (const auto* reshape = op_cast<op::Reshape>(node.op)) {
      const Shape& before = graph_.type(node.inputs[0]).shape;
      const bool keeps_rows =
          !reshape->shape.empty() && !before.empty() && reshape->shape.back() == before.back();
      return keeps_rows ? only_use_of(node.inputs[0]) : std::nullopt;
    }
    const auto* map = op_cast<op::Map>(node.op);
    for (size_t i = 0; map != nullptr && map->scalar == ScalarOp::add && i < 2; ++i) {
      std::optional<Matmul> matmul = only_use_of(node.inputs[i]);
      if (matmul && absorb(*matmul, node.inputs[1 - i])) {
        matmul->through = i;
        return matmul;
      }
    }
    return std::nullopt;
  }

  bool absorb(Matmul& matmul, Value addend) const {
    const Value row = repeated_row(graph_, addend);
    if (matmul.epilogue.adds_matrix ||
        (row.defined() ? matmul.epilogue.adds_bias : !is_at_hand(addend, matmul)))
      return false;
    (row.defined() ? matmul.epilogue.adds_bias : matmul.epilogue.adds_matrix) = true;
    matmul.operands.push_back(row.defined() ? row : addend);
    return backend_.absorbs(graph_.call(
        {op::MatMul{matmul.epilogue}, matmul.operands, graph_.nodes[matmul.node].types}));
  }

  /// Whether a matrix, such as the residual stream, is in memory anyway when the matmul runs.
  bool is_at_hand(Value addend, const Matmul& matmul) const {
    while (is<op::Reshape>(graph_.producer(addend).op)) addend = graph_.producer(addend).inputs[0];
    const Op& op = graph_.producer(addend).op;
    return addend.node < matmul.node && !is_view(op) &&
           (!is<op::Map>(op) || matmuls_[addend.node] || uses_[addend] > 1);
  }

  bool absorbs_upcast(const Node& node) const {
    const auto* scatter = op_cast<op::Scatter>(node.op);
    if (scatter == nullptr || !scatter->adds) return false;
    const Node& updates = graph_.producer(node.inputs[2]);
    return updates.op == Op(op::Map{ScalarOp::cast, DType::float32}) &&
           is_half(graph_.type(updates.inputs[0]).dtype) && backend_.absorbs(graph_.call(node));
  }

  static Tensors operands_behind(const Tensor& x) {
    Trace& trace = *Trace::current();
    Tensors operands;
    for (const Value input : trace.graph().producer(trace.value(x)).inputs)
      operands.push_back(trace.tensor(input));
    return operands;
  }

  /// Traces the matmul again with one more operand. The earlier one is left without readers.
  Tensors replace(const Node& node, Tensors operands) const {
    if (absorbs_upcast(node)) operands[2] = operands_behind(operands[2])[0];
    const std::optional<Matmul>& matmul = matmuls_[&node - graph_.nodes.data()];
    if (!matmul || !is<op::Map>(node.op)) return perform(node.op, operands);
    Trace& trace = *Trace::current();
    const Tensor product =
        trace.tensor(trace.graph().viewed(trace.value(operands[matmul->through])));
    const Tensor& addend = operands[1 - matmul->through];
    Tensors all = operands_behind(product);
    all.push_back(matmul->epilogue.adds_matrix ? reshape(addend, product.shape())
                                               : reshape(operands_behind(addend)[0], {-1}));
    return {reshape(perform(op::MatMul{matmul->epilogue}, all)[0], node.types[0].shape)};
  }

  const Graph& graph_;
  const Backend& backend_;
  ValueMap<int> uses_;
  std::vector<std::optional<Matmul>> matmuls_;  ///< By node.
};

}  // namespace

Graph absorb_epilogues(const Graph& graph, const Backend& backend) {
  return Absorber(graph, backend).run();
}

}  // namespace tutti
