// A layer's kernels each pass over the whole batch, which on a CPU seldom fits in the cache. In a
// chain they take a few samples each in turn. So a bias, an activation, a residual or a norm's
// statistics meet a convolution's result while it is cached, the next convolution finds its
// normalised input there, and a gradient that only the chain reads never goes to memory.

#include <algorithm>
#include <map>
#include <numeric>

#include "core/compile/cost.h"
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/chain.h"

namespace tutti {
namespace {

constexpr int kWhole = ChainBody::kWhole;
/// The temporaries of more would crowd the cache.
constexpr size_t kMostLinks = 8;
/// Fewer would fit the last-level cache together.
constexpr int64_t kLeastChunks = 8;
/// Each chunk reads and packs the weights anew, so it must have many times their size.
constexpr int64_t kLeastBytesForWeight = 8;

int64_t element_bytes(const Operand& operand) {
  return static_cast<int64_t>(size_of(operand.type.dtype));
}

/// How many elements an operand spans, were one axis of size 1.
int64_t span_without(const Operand& operand, int axis) {
  int64_t last = 0;
  for (int i = 0; i < operand.type.rank(); ++i)
    last += i == axis ? 0 : (operand.type.shape[i] - 1) * std::abs(operand.layout.strides[i]);
  return last + 1;
}

/// The axis along which each operand, and then each result, can be cut. Empty if there is none.
Axes axes_to_cut(const Call& call) {
  Axes axes(call.inputs.size() + call.outputs.size(), 0);
  if (const auto* loop = op_cast<op::Fused>(call.op)) {
    if (loop->shape.empty()) return {};
    if (std::ranges::count(loop->reduced_axes, 0) == 0) return axes;
    for (size_t r = 0; r < loop->results.size(); ++r) {
      if (!loop->results[r].is_per_row) continue;
      const auto* reduce = loop->action<op::Fused::Reduce>(loop->results[r].instruction);
      if (reduce == nullptr || reduce->reduction != Reduction::sum) return {};
      axes[call.inputs.size() + r] = kWhole;
    }
    return loop->pass_count() == 1 ? axes : Axes();
  }
  if (is<op::Pool, op::PoolGrad>(call.op)) return axes;
  if (is<op::Conv, op::ConvInputGrad>(call.op)) return {0, kWhole, 0};
  if (is<op::ConvWeightGrad>(call.op)) return {0, 0, kWhole};
  if (!is<op::MatMul>(call.op) || call.outputs[0].type.rank() != 2) return {};
  const Shape& left = call.inputs[0].type.shape;
  if (left[1] > left[0] && call.inputs.size() == 2) return {1, 0, kWhole};
  const bool adds_matrix = std::get<op::MatMul>(call.op).epilogue.adds_matrix;
  std::fill(axes.begin() + 1, axes.end() - (adds_matrix ? 2 : 1), kWhole);
  return axes;
}

/// A kernel that might join a chain.
struct Candidate {
  Candidate(const Graph& graph, int number)
      : node(number),
        call(graph.call(graph.nodes[number])),
        axes(axes_to_cut(call)),
        operands(call.inputs) {
    operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [type, layout] = operands[i];
      const int64_t bytes = distinct_count(type.shape, layout.strides) * element_bytes(operands[i]);
      largest_bytes = std::max(largest_bytes, bytes);
      if (axes.empty()) continue;
      (axes[i] == kWhole || layout.strides[axes[i]] == 0 ? fixed_bytes : cut_bytes) += bytes;
      if (axes[i] != kWhole) samples = type.shape[axes[i]];
      if (std::ranges::any_of(layout.strides, [](int64_t stride) { return stride < 0; }) ||
          (i >= call.inputs.size() && !suits_as_result(i)))
        axes.clear();
    }
  }

  bool suits_as_result(size_t i) const {
    if (axes[i] != kWhole) return is_in_blocks(i);
    return operands[i].type.dtype == DType::float32 &&
           span_without(operands[i], kWhole) == operands[i].type.count();
  }
  /// Whether each place on the axis has a range of its owner's memory to itself.
  bool is_in_blocks(size_t i) const {
    return axes[i] != kWhole && operands[i].layout.offset + span_without(operands[i], axes[i]) <=
                                    operands[i].layout.strides[axes[i]];
  }
  int64_t span(size_t i) const { return samples * operands[i].layout.strides[axes[i]]; }

  int node;
  Call call;
  Axes axes;
  std::vector<Operand> operands;  ///< And then results.
  int64_t samples = 0;
  int64_t largest_bytes = 0;
  int64_t cut_bytes = 0;
  int64_t fixed_bytes = 0;
  bool runs_once = false;
};

class Chainer {
 public:
  Chainer(const Graph& source, const Chunking& chunking) : source_(source), chunking_(chunking) {
    for (int n = 0; n < source.size(); ++n) {
      if (is_view(source.nodes[n].op)) continue;
      for (const Value input : source.nodes[n].inputs) readers_[source.viewed(input)].push_back(n);
    }
    for (const Value result : source.results())
      readers_[source.viewed(result)].push_back(source.size());
    measure_memory();
  }

  Graph run() && {
    for (int n = 0; n < source_.size(); ++n) {
      if (!is_view(source_.nodes[n].op)) place(Candidate(source_, n));
    }
    close();
    carry_interface(source_, graph_, [this](Value value) { return translate(value); });
    return std::move(graph_);
  }

 private:
  /// The bytes of a node's results that are read after another.
  int64_t bytes_read_after(int node, int other) const {
    int64_t bytes = 0;
    for (Value value{node}; value.result < std::ssize(source_.nodes[node].types); ++value.result) {
      if (!readers_[value].empty() && readers_[value].back() > other)
        bytes += static_cast<int64_t>(source_.type(value).bytes());
    }
    return bytes;
  }

  /// A loop is taken to work in place.
  void measure_memory() {
    std::vector<int64_t> freed(source_.size() + 1);
    int64_t live = 0;
    for (int n = 0; n < source_.size(); ++n) {
      live_before_.push_back(live);
      const Node& node = source_.nodes[n];
      if (is_stored(node.op) || is_view(node.op)) continue;
      for (Value value{n}; value.result < std::ssize(node.types); ++value.result) {
        if (!readers_[value].empty())
          freed[readers_[value].back()] += static_cast<int64_t>(source_.type(value).bytes());
      }
      live += bytes_read_after(n, n) - freed[n];
      peak_ = std::max(peak_, live + (is<op::Fused>(node.op) ? 0 : freed[n]));
    }
  }

  /// A chain holds all its operands and results at once.
  bool would_raise_peak(int last) const {
    if (links_.empty()) return false;
    int64_t bytes = live_before_[links_[0].node] + bytes_read_after(last, last);
    for (const Candidate& link : links_) bytes += bytes_read_after(link.node, last);
    return bytes > peak_;
  }

  const Candidate* link_of(int node) const {
    const auto found = std::ranges::find(links_, node, &Candidate::node);
    return found != links_.end() ? &*found : nullptr;
  }
  bool is_deferred(Value input) const {
    return std::ranges::binary_search(deferred_, source_.viewed(input).node);
  }
  bool depends_on_chain(const Node& node) const {
    return std::ranges::any_of(node.inputs, [this](Value input) {
      return link_of(source_.viewed(input).node) != nullptr || is_deferred(input);
    });
  }

  /// Small kernels, and what is stored, make way for the open chain. Anything else ends it.
  void place(const Candidate& candidate) {
    const Node& node = source_.nodes[candidate.node];
    const bool depends = depends_on_chain(node);
    if (depends && links_.size() < kMostLinks && join(candidate)) return;
    const bool is_small =
        candidate.largest_bytes <= chunking_.bytes && !is<op::CallOut, op::Await>(node.op);
    if (!is_small && !is_stored(node.op)) close();
    if (depends && is_small) return deferred_.push_back(candidate.node);
    if (!links_.empty() || !join(candidate)) emit(candidate.node);
  }

  /// Whether each chunk of it needs only that chunk of what the links have computed.
  bool follows_chunks(const Candidate& candidate) const {
    for (size_t i = 0; i < candidate.call.inputs.size(); ++i) {
      const Value input = source_.nodes[candidate.node].inputs[i];
      const Value owner = source_.viewed(input);
      const Candidate* link = link_of(owner.node);
      if (is_deferred(input)) return false;
      if (link == nullptr || link->runs_once) continue;
      const size_t port = link->call.inputs.size() + owner.result;
      if (link->axes[port] == kWhole) return false;
      const Operand& read = candidate.operands[i];
      if (candidate.runs_once
              ? read.layout.offset + span_without(read, kWhole) > link->span(port) / samples_
              : !candidate.is_in_blocks(i) || candidate.span(i) != link->span(port))
        return false;
    }
    return true;
  }

  bool join(Candidate candidate) {
    if (candidate.axes.empty()) return false;
    if (candidate.samples == 1) {
      candidate.runs_once = true;
      if (links_.empty() || !follows_chunks(candidate)) return false;
      std::ranges::fill(candidate.axes, kWhole);
      links_.push_back(std::move(candidate));
      return true;
    }
    if (candidate.cut_bytes == 0 || !follows_chunks(candidate) || would_raise_peak(candidate.node))
      return false;
    const auto ratio = [](int64_t a, int64_t b) {
      return static_cast<double>(a) / static_cast<double>(b);
    };
    const int64_t samples = std::gcd(samples_, candidate.samples);
    const double cached = std::min(cached_share_, ratio(chunking_.bytes, candidate.largest_bytes));
    const double least = std::max(
        least_share_, ratio(kLeastBytesForWeight * candidate.fixed_bytes, candidate.cut_bytes));
    const auto wanted =
        static_cast<int64_t>(std::max(cached, least) * static_cast<double>(samples));
    const int64_t chunk = round_up(std::max<int64_t>(wanted, 1), chunking_.samples);
    if (chunk * kLeastChunks > samples) return false;
    samples_ = samples;
    chunk_ = chunk;
    cached_share_ = cached;
    least_share_ = least;
    links_.push_back(std::move(candidate));
    return true;
  }

  void close() {
    if (std::ranges::count(links_, false, &Candidate::runs_once) > 1) {
      emit_chain();
    } else {
      for (const Candidate& link : links_) emit(link.node);
    }
    for (const int n : deferred_) emit(n);
    links_.clear();
    deferred_.clear();
    samples_ = 0;
    cached_share_ = 1;
    least_share_ = 0;
  }

  /// Views are emitted when first read, so those of temporaries never are.
  Value translate(Value value) {
    if (!translated_[value].defined()) emit(value.node);
    return translated_[value];
  }

  void emit(int n) {
    Node node = source_.nodes[n];
    for (Value& input : node.inputs) input = translate(input);
    const int added = graph_.add(std::move(node)).node;
    for (int i = 0; i < std::ssize(source_.nodes[n].types); ++i)
      translated_[Value{n, i}] = {added, i};
  }

  void emit_chain() {
    const auto body = std::make_shared<ChainBody>(ChainBody{samples_, chunk_});
    Node node{.op = op::Chain{body}, .site = source_.nodes[links_[0].node].site};
    std::map<Value, size_t> slots;
    Values results;
    Values temporaries;
    for (const Candidate& link : links_) {
      for (const Value input : source_.nodes[link.node].inputs) {
        if (link_of(source_.viewed(input).node) == nullptr &&
            slots.emplace(input, slots.size()).second)
          node.inputs.push_back(translate(input));
      }
      for (Value value{link.node}; value.result < std::ssize(link.call.outputs); ++value.result) {
        const size_t port = link.call.inputs.size() + value.result;
        const bool is_kept =
            link.axes[port] == kWhole ||
            std::ranges::any_of(readers_[value], [this](int n) { return link_of(n) == nullptr; });
        (is_kept ? results : temporaries).push_back(value);
        if (!is_kept)
          body->temporaries.push_back(link.span(port) / samples_ *
                                      element_bytes(link.operands[port]));
      }
    }
    for (const Value value : results) {
      translated_[value] = {graph_.size(), static_cast<int>(node.types.size())};
      node.types.push_back(source_.type(value));
      node.layouts.push_back(source_.layout(value));
      slots.emplace(value, slots.size());
    }
    for (const Value value : temporaries) slots.emplace(value, slots.size());
    body->results = node.types;
    for (const Candidate& link : links_) {
      body->links.push_back({link.call, ports_of(link, slots), link.runs_once});
      body->flops += flops(source_, source_.nodes[link.node]);
    }
    graph_.add(std::move(node));
  }

  std::vector<ChainBody::Port> ports_of(const Candidate& link,
                                        const std::map<Value, size_t>& slots) const {
    Values values = source_.nodes[link.node].inputs;
    for (int r = 0; r < std::ssize(link.call.outputs); ++r) values.push_back({link.node, r});
    std::vector<ChainBody::Port> ports;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value owner = source_.viewed(values[i]);
      const Operand& operand = link.operands[i];
      ports.push_back(link_of(owner.node) == nullptr
                          ? ChainBody::Port{slots.at(values[i]), 0, link.axes[i]}
                          : ChainBody::Port{slots.at(owner),
                                            operand.layout.offset * element_bytes(operand),
                                            link.axes[i]});
    }
    return ports;
  }

  const Graph& source_;
  Chunking chunking_;
  ValueMap<std::vector<int>> readers_{source_};  ///< Of owners, through any view.
  std::vector<int64_t> live_before_;             ///< By node, in bytes, without chains.
  int64_t peak_ = 0;
  Graph graph_;
  ValueMap<Value> translated_{source_};

  // The open chain
  std::vector<Candidate> links_;
  std::vector<int> deferred_;  ///< Small kernels that wait for it.
  int64_t samples_ = 0;
  int64_t chunk_ = 0;
  double cached_share_ = 1;  ///< Of the batch, that keeps every operand in the cache.
  double least_share_ = 0;   ///< That repays reading the weights.
};

}  // namespace

Graph chain_kernels(const Graph& graph, const Chunking& chunking) {
  return Chainer(graph, chunking).run();
}

}  // namespace tutti
