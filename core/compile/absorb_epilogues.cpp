#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"

namespace tutti {
namespace {

/// A matmul, with what it has absorbed so far.
struct Matmul {
  op::MatMul matmul;
  Values operands;
  TensorType type;
};

class Absorber {
 public:
  Absorber(const Graph& graph, const Backend& backend)
      : graph_(graph), backend_(backend), uses_(use_counts(graph)), matmuls_(graph.nodes.size()) {}

  Graph run() && {
    bool has_work = false;
    for (int n = 0; n < graph_.size(); ++n) {
      matmuls_[n] = matmul_for(graph_.nodes[n]);
      has_work |= matmuls_[n] && is<op::Map>(graph_.nodes[n].op);
    }
    if (!has_work) return graph_;
    return rewrite(graph_, [this](const Node& node, const Tensors& operands) {
      return replace(node, operands);
    });
  }

 private:
  /// The matmul that computes a node's elements, if there is one.
  std::optional<Matmul> matmul_for(const Node& node) const {
    if (const auto* matmul = std::get_if<op::MatMul>(&node.op)) {
      return Matmul{*matmul, node.inputs, node.types[0]};
    }
    if (!is<op::Map, op::Reshape>(node.op) || uses_[node.inputs[0]] != 1) return std::nullopt;
    std::optional<Matmul> matmul = matmuls_[node.inputs[0].node];
    if (!matmul) return std::nullopt;
    if (const auto* reshape = std::get_if<op::Reshape>(&node.op)) {
      const bool keeps_rows =
          !reshape->shape.empty() && reshape->shape.back() == matmul->type.shape.back();
      return keeps_rows ? matmul : std::nullopt;
    }

    const ScalarOp scalar = std::get<op::Map>(node.op).scalar;
    Epilogue& epilogue = matmul->matmul.epilogue;
    if (scalar != ScalarOp::add || epilogue.adds_bias || !is_repeated_row(node.inputs[1]))
      return std::nullopt;
    epilogue.adds_bias = true;
    matmul->operands.push_back(graph_.producer(node.inputs[1]).inputs[0]);
    const Call call = graph_.call({matmul->matmul, matmul->operands, {matmul->type}});
    return backend_.absorbs(call) ? matmul : std::nullopt;
  }

  bool is_repeated_row(Value value) const {
    const Node& node = graph_.producer(value);
    if (!is<op::Broadcast>(node.op)) return false;
    const TensorType& row = graph_.type(node.inputs[0]);
    return row.count() == row.shape.back() && row.count() == node.types[0].shape.back();
  }

  /// Traces the matmul again with its bias. The earlier one is left without readers.
  Tensors replace(const Node& node, const Tensors& operands) const {
    const std::optional<Matmul>& matmul = matmuls_[&node - graph_.nodes.data()];
    if (!matmul || !is<op::Map>(node.op)) return perform(node.op, operands);
    Trace& trace = *Trace::current();
    const Graph& traced = trace.graph();
    Tensors with_bias;
    for (const Value input : traced.producer(traced.viewed(trace.value(operands[0]))).inputs) {
      with_bias.push_back(trace.tensor(input));
    }
    const Tensor row = trace.tensor(traced.producer(trace.value(operands[1])).inputs[0]);
    with_bias.push_back(reshape(row, {row.count()}));
    return {reshape(perform(matmul->matmul, with_bias)[0], node.types[0].shape)};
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
