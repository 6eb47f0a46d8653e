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

/// The op with every attribute that may follow the extent blanked.
Op without_sizes(Op op) {
  if (auto* input = std::get_if<op::Input>(&op)) *input = {input->index};
  if (auto* iota = std::get_if<op::Iota>(&op)) iota->count = 0;
  if (auto* bits = std::get_if<op::RandomBits>(&op)) *bits = {};
  if (auto* reshape = std::get_if<op::Reshape>(&op)) reshape->shape.clear();
  if (auto* broadcast = std::get_if<op::Broadcast>(&op)) broadcast->shape.clear();
  if (auto* slice = std::get_if<op::Slice>(&op)) slice->start = slice->count = 0;
  if (auto* pad = std::get_if<op::Pad>(&op)) pad->start = pad->size = 0;
  if (auto* conv = std::get_if<op::ConvInputGrad>(&op)) conv->input_shape.clear();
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
      "cannot be exported for every batch size or length, since the graph changes with it; use ops "
      "on whole "
      "tensors, and no loop, branch or table that depends on the number of samples or positions";
  if (left == a.nodes.end()) refuse("the model", kProblem);
  const ModulePath path(left->path);
  refuse(name_of(left->op), kProblem);
}

/// Tracing computes nothing, so large sizes are free. These are unlike a real model's sizes: where
/// the two met, a reshape could change nothing and be left out of one trace. The last extent checks
/// what the others found, and differs so that a size that is rounded shows.
std::vector<BatchedGraph::Extent> extents_for(std::optional<int64_t> longest) {
  if (!longest) return {{1009}, {1013}, {1018}};
  const int64_t top = std::min<int64_t>(*longest, 228);
  const int64_t check = top < 8 ? top : (top / 2) | 1;
  return {{1009, top - 1}, {1013, top - 1}, {1009, top - 2}, {1013, top - 2}, {1018, check}};
}

int64_t evaluated(const BatchedSize& size, const BatchedGraph::Extent& extent) {
  const auto [fixed, per_sample, per_position, per_token] = size.coefficients;
  return fixed + (per_sample * extent.batch) +
         ((per_position + (per_token * extent.batch)) * extent.length.value_or(0));
}

}  // namespace

BatchedSize BatchedSize::of(Term term) {
  BatchedSize size;
  size.coefficients[term] = 1;
  return size;
}

BatchedSize BatchedSize::operator+(BatchedSize b) const {
  std::ranges::transform(coefficients, b.coefficients, b.coefficients.begin(), std::plus{});
  return b;
}

BatchedSize BatchedSize::operator*(int64_t factor) const {
  BatchedSize product = *this;
  for (int64_t& coefficient : product.coefficients) coefficient *= factor;
  return product;
}

BatchedGraph::BatchedGraph(const std::function<Graph(const Extent&)>& graph_for,
                           std::optional<int64_t> longest)
    : extents_(extents_for(longest)) {
  for (const Extent& extent : extents_) {
    graphs_.push_back(graph_for(extent));
    if (graphs_.size() > 1) require_same_but_for_sizes(graphs_.front(), graphs_.back());
  }
}

std::optional<BatchedSize> BatchedGraph::fit(
    int node, const std::function<int64_t(const Node&)>& read) const {
  const auto at = [&](size_t trace) { return read(graphs_[trace].nodes[node]); };
  // At the length of two neighbouring traces.
  const auto line = [&](size_t trace) {
    const int64_t slope = (at(trace + 1) - at(trace)) / (extents_[1].batch - extents_[0].batch);
    return BatchedSize{{at(trace) - (slope * extents_[0].batch), slope}};
  };
  BatchedSize size = line(0);
  if (const std::optional<int64_t> length = extents_[0].length) {
    const BatchedSize step = size - line(2);
    size = size - (step * *length);
    size.coefficients[BatchedSize::length] = step.coefficients[BatchedSize::one];
    size.coefficients[BatchedSize::tokens] = step.coefficients[BatchedSize::batch];
  }
  for (size_t trace = 0; trace < graphs_.size(); ++trace) {
    if (at(trace) != evaluated(size, extents_[trace])) return std::nullopt;
  }
  return size;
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
