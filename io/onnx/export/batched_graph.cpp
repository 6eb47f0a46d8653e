#include "io/onnx/export/batched_graph.h"

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/graph/context.h"

namespace tutti {
namespace {

/// Unlike `==`, this compares constants by value and call-outs by name: a forward pass may make
/// them afresh.
bool same_op(const Op& a, const Op& b) {
  if (a == b) return true;
  if (is<op::CallOut>(a) && is<op::CallOut>(b)) return name_of(a) == name_of(b);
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
  const ModulePath path(left->site.path);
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

constexpr size_t kFirstFurtherExtent = 5;

/// Lengths that are rounded take more traces to tell apart. The first two are far enough from the
/// usual ones that such a length differs.
std::vector<BatchedGraph::Extent> further_extents(int64_t shortest, int64_t longest) {
  std::vector<BatchedGraph::Extent> extents{{1009, shortest}, {1013, shortest}};
  for (const int64_t sixteenths : {3, 7, 10, 13})
    extents.push_back({1021, shortest + ((longest - shortest) * sixteenths / 16)});
  return extents;
}

/// The window of a convolution or a pool, if it has a stride.
const Window* strided_window(const Node& node) {
  const Window* window = nullptr;
  if (const auto* conv = std::get_if<op::Conv>(&node.op)) window = &conv->window;
  if (const auto* pool = std::get_if<op::Pool>(&node.op)) window = &pool->window;
  return window != nullptr && element_count(window->stride) > 1 ? window : nullptr;
}

}  // namespace

BatchedSize BatchedSize::fixed(int64_t number) { return of({}) * number; }
BatchedSize BatchedSize::batch() { return of({.has_batch = true}); }
BatchedSize BatchedSize::length(size_t which) { return of({.length = which}); }

int64_t BatchedSize::coefficient(const Term& term) const {
  return coefficients.contains(term) ? coefficients.at(term) : 0;
}

int64_t BatchedSize::constant() const { return coefficient({}); }

BatchedSize BatchedSize::operator+(BatchedSize b) const {
  for (const auto& [term, coefficient] : coefficients) {
    b.coefficients[term] += coefficient;
    if (b.coefficients[term] == 0) b.coefficients.erase(term);
  }
  return b;
}

BatchedSize BatchedSize::operator*(int64_t factor) const {
  if (factor == 0) return {};
  BatchedSize product = *this;
  for (auto& [term, coefficient] : product.coefficients) coefficient *= factor;
  return product;
}

BatchedGraph::BatchedGraph(const std::function<Graph(const Extent&)>& graph_for,
                           std::optional<int64_t> longest)
    : extents_(extents_for(longest)) {
  const auto trace_the_rest = [&] {
    while (graphs_.size() < extents_.size()) {
      graphs_.push_back(graph_for(extents_[graphs_.size()]));
      if (graphs_.size() > 1) require_same_but_for_sizes(graphs_.front(), graphs_.back());
    }
  };
  trace_the_rest();
  if (!longest || std::ranges::none_of(graph().nodes, strided_window)) return;
  for (const Extent& extent :
       further_extents(extents_.back().length.value_or(0), extents_.front().length.value_or(0)))
    extents_.push_back(extent);
  trace_the_rest();
  find_quotients();
}

void BatchedGraph::find_quotients() {
  for (int index = 0; index < graph().size(); ++index) {
    const Node& node = graph().nodes[index];
    const Window* window = strided_window(node);
    for (int i = 0; window != nullptr && i < std::ssize(window->size); ++i) {
      const std::optional<BatchedSize> given = size(node.inputs[0], i + 2);
      if (!given || given->is_fixed() || window->stride[i] == 1) continue;
      const int64_t reach = ((window->size[i] - 1) * window->dilation[i]) + 1;
      const int64_t slack =
          window->pad_before[i] + window->pad_after[i] - reach + window->stride[i];
      quotients_.push_back({*given + BatchedSize::fixed(slack), window->stride[i], index});
    }
  }
}

int64_t BatchedGraph::evaluated(const BatchedSize& size, const Extent& extent) const {
  int64_t total = 0;
  for (const auto& [term, coefficient] : size.coefficients) {
    int64_t length = term.length ? extent.length.value_or(0) : 1;
    if (const size_t which = term.length.value_or(0); which > 0)
      length = evaluated(quotient(which).dividend, extent) / quotient(which).divisor;
    total += coefficient * length * (term.has_batch ? extent.batch : 1);
  }
  return total;
}

std::optional<BatchedSize> BatchedGraph::fit(
    int node, const std::function<int64_t(const Node&)>& read) const {
  std::vector<int64_t> numbers;
  for (const Graph& each : graphs_) numbers.push_back(read(each.nodes[node]));
  std::optional<BatchedSize> size = fit_to(numbers, 0);
  for (size_t length = quotients_.size(); !size && length > 0; --length) {
    if (quotient(length).node <= node) size = fit_to(numbers, length);
  }
  return size;
}

std::optional<BatchedSize> BatchedGraph::fit_to(const std::vector<int64_t>& numbers,
                                                size_t length) const {
  // At the length of two neighbouring traces.
  const auto line = [&](size_t trace) {
    const int64_t slope =
        (numbers[trace + 1] - numbers[trace]) / (extents_[1].batch - extents_[0].batch);
    return BatchedSize::fixed(numbers[trace] - (slope * extents_[0].batch)) +
           (BatchedSize::batch() * slope);
  };
  BatchedSize size = line(0);
  if (extents_[0].length) {
    const size_t other = length == 0 ? 2 : kFirstFurtherExtent;
    const int64_t first = evaluated(BatchedSize::length(length), extents_[0]);
    const int64_t distance = first - evaluated(BatchedSize::length(length), extents_[other]);
    if (distance == 0) return std::nullopt;
    const BatchedSize change = size - line(other);
    for (const auto& [term, coefficient] : change.coefficients) {
      const BatchedSize scaled = BatchedSize::of({term.has_batch, length});
      size = size + ((scaled - (BatchedSize::of(term) * first)) * (coefficient / distance));
    }
  }
  for (size_t trace = 0; trace < graphs_.size(); ++trace) {
    if (numbers[trace] != evaluated(size, extents_[trace])) return std::nullopt;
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
