#include "io/onnx/batched_graph.h"

#include <algorithm>
#include <cstring>

#include "core/context.h"
#include "core/error.h"

namespace tutti {
namespace {

/// Unlike `==`, this compares all constants by value: a forward pass may make its tables afresh.
bool same_op(const Op& a, const Op& b) {
  if (a == b) return true;
  if (!is<op::Constant>(a) || !is<op::Constant>(b)) return false;
  const Tensor& left = std::get<op::Constant>(a).data;
  const Tensor& right = std::get<op::Constant>(b).data;
  return left.type() == right.type() &&
         (left.count() == 0 || std::memcmp(left.data(), right.data(), left.type().bytes()) == 0);
}

/// The op with every attribute that may follow the batch size blanked.
Op without_sizes(Op op) {
  if (auto* input = std::get_if<op::Input>(&op)) *input = {input->index};
  if (auto* iota = std::get_if<op::Iota>(&op)) iota->count = 0;
  if (auto* bits = std::get_if<op::RandomBits>(&op)) *bits = {};
  if (auto* reshape = std::get_if<op::Reshape>(&op)) reshape->shape.clear();
  if (auto* broadcast = std::get_if<op::Broadcast>(&op)) broadcast->shape.clear();
  if (auto* slice = std::get_if<op::Slice>(&op)) slice->start = slice->count = 0;
  if (auto* pad = std::get_if<op::Pad>(&op)) pad->start = pad->size = 0;
  if (auto* conv = std::get_if<op::ConvInputGrad>(&op)) conv->input_shape[0] = 0;
  if (auto* pool = std::get_if<op::PoolGrad>(&op)) pool->input_shape[0] = 0;
  if (auto* constant = std::get_if<op::Constant>(&op); constant && constant->data.count() == 1) {
    constant->data = Tensor::scalar(0, constant->data.dtype());
  }
  return op;
}

bool same_but_for_sizes(const Node& a, const Node& b) {
  const auto same_kind = [](const TensorType& left, const TensorType& right) {
    return left.dtype == right.dtype && left.rank() == right.rank();
  };
  return a.inputs == b.inputs && std::ranges::equal(a.types, b.types, same_kind) &&
         same_op(without_sizes(a.op), without_sizes(b.op));
}

void require_same_but_for_sizes(const Graph& a, const Graph& b) {
  const auto [left, right] = std::ranges::mismatch(a.nodes, b.nodes, same_but_for_sizes);
  if (left == a.nodes.end() && right == b.nodes.end() && a.outputs == b.outputs) return;
  constexpr std::string_view kProblem =
      "cannot be exported for every batch size, since the graph changes with it; use ops on whole "
      "tensors, and no loop, branch or table that depends on the number of samples";
  if (left == a.nodes.end()) refuse("the model", kProblem);
  const ModulePath path(left->path);
  refuse(name_of(left->op), kProblem);
}

}  // namespace

BatchedGraph::BatchedGraph(const std::function<Graph(int64_t)>& graph_for) {
  std::ranges::transform(kBatches, graphs_.begin(), graph_for);
  require_same_but_for_sizes(graphs_[0], graphs_[1]);
  require_same_but_for_sizes(graphs_[0], graphs_[2]);
}

std::optional<BatchedSize> BatchedGraph::fit(
    int node, const std::function<int64_t(const Node&)>& read) const {
  const auto at = [&](size_t trace) { return read(graphs_[trace].nodes[node]); };
  const int64_t per_sample = (at(1) - at(0)) / (kBatches[1] - kBatches[0]);
  const int64_t fixed = at(0) - per_sample * kBatches[0];
  for (size_t trace = 1; trace < kBatches.size(); ++trace) {
    if (at(trace) != per_sample * kBatches[trace] + fixed) return std::nullopt;
  }
  return BatchedSize{per_sample, fixed};
}

std::optional<BatchedSize> BatchedGraph::size(Value value, int axis) const {
  return fit(value.node, [&](const Node& node) { return node.types[value.result].shape[axis]; });
}

bool BatchedGraph::is_fixed(int node) const {
  return std::ranges::all_of(graphs_, [&](const Graph& other) {
    return same_op(other.nodes[node].op, graph().nodes[node].op);
  });
}

}  // namespace tutti
