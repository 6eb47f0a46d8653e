// Activation checkpointing. Backward reads much of what forward made, so all of that is alive at
// once. This pass cuts forward into segments and keeps only what passes between them. Backward gets
// its other operands from copies of the nodes that made them, placed just before their first
// reader. With about sqrt(n) segments, memory grows as sqrt(n), for the price of one more forward
// pass.
//
// Selective checkpointing drops only what elementwise ops can make again from values that backward
// reads in any case, such as the result of a norm and an activation. That costs one pass over each.

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <span>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

/// Where each segment but the first starts.
using Cuts = std::vector<int>;

class Recomputer {
 public:
  explicit Recomputer(const Graph& source)
      : source_(source),
        forward_size_(first_of_backward(source)),
        last_forward_read_(source, -1),
        saved_before_(forward_size_ + 1),
        crossing_(forward_size_ + 1),
        is_dropped_(source, false),
        translated_(source),
        again_(source) {
    ValueMap<bool> is_saved(source, false);
    for (int n = 0; n < source.size(); ++n) {
      if (is_view(source.nodes[n].op)) continue;
      for (const Value input : source.nodes[n].inputs) {
        if (n < forward_size_) last_forward_read_[source.viewed(input)] = n;
        if (n >= forward_size_) is_saved[source.viewed(input)] = true;
      }
    }
    for (int n = 0; n < forward_size_; ++n) {
      const Node& node = source.nodes[n];
      for (Value value{n}; !is_stored(node.op) && value.result < std::ssize(node.types);
           ++value.result) {
        const auto bytes = static_cast<int64_t>(source.type(value).bytes());
        if (is_saved[value]) saved_before_[n + 1] += bytes;
        if (last_forward_read_[value] < 0) continue;
        crossing_[n + 1] += bytes;
        crossing_[last_forward_read_[value] + 1] -= bytes;
      }
    }
    std::partial_sum(saved_before_.begin(), saved_before_.end(), saved_before_.begin());
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  void drop_segments(int segments) {
    const Cuts cuts = segments > 0 ? cuts_for(std::min(segments, forward_size_)) : leanest_cuts();
    for (int n = 0; n < forward_size_; ++n) {
      const Node& node = source_.nodes[n];
      const auto end = std::ranges::upper_bound(cuts, n);
      // Statistics are small, and cost a pass over something large.
      if (end == cuts.end() || is_stored(node.op) ||
          is<op::CallOut, op::Await, op::Reduce>(node.op))
        continue;
      for (Value value{n}; value.result < std::ssize(node.types); ++value.result)
        is_dropped_[value] = last_forward_read_[value] < *end;
    }
  }

  void drop_elementwise() {
    // More operands would make a chain of residual sums, all of which come back at once.
    constexpr size_t kMostOperands = 2;
    const Reads reads = backward_reads();
    // For an elementwise result, the large values that are kept and that it follows from.
    ValueMap<std::optional<std::set<Value>>> operands(source_);
    for (int n = 0; n < forward_size_; ++n) {
      const Value value{n};
      if (source_.nodes[n].types.size() != 1 || is_view(source_.nodes[n].op)) continue;
      const bool is_map = is<op::Map>(source_.nodes[n].op);
      if (is_map) operands[value] = operands_of(value, operands);
      if (operands[value] && operands[value]->size() > kMostOperands) operands[value].reset();
      if (operands[value]) {
        if (reads.by_kernel[value] && is_large(value)) drop_with_ancestors(value, *operands[value]);
      } else if (is_map ? reads.by_kernel[value] : reads.for_values[value]) {
        operands[value] = {value};
      }
    }
  }

  Graph run() && {
    if (forward_size_ == source_.size()) return source_;
    for (int n = 0; n < source_.size(); ++n) {
      Node node = source_.nodes[n];
      for (Value& input : node.inputs)
        input = n >= forward_size_ && is_dropped(input) ? recomputed(input) : translated_[input];
      add(std::move(node), n, translated_);
    }
    carry_interface(source_, graph_, [this](Value value) { return translated_[value]; });
    return std::move(graph_);
  }

 private:
  /// How backward reads each value.
  struct Reads {
    ValueMap<bool> by_kernel;   ///< Such as a matmul, which needs it in memory.
    ValueMap<bool> for_values;  ///< And not only for a mask, which fusion can take from elsewhere.
  };

  Reads backward_reads() const {
    Reads reads{ValueMap<bool>(source_, false), ValueMap<bool>(source_, false)};
    for (const Node& node : std::span(source_.nodes).subspan(forward_size_)) {
      if (is_view(node.op)) continue;
      for (const Value input : node.inputs) {
        if (!is<op::Map, op::Reduce>(node.op)) reads.by_kernel[source_.viewed(input)] = true;
        if (node.types.empty() || node.types[0].dtype != DType::boolean)
          reads.for_values[source_.viewed(input)] = true;
      }
    }
    // Fusion keeps the operand of a function of one large value, or else something as large.
    for (Value value{forward_size_ - 1}; value.node >= 0; --value.node) {
      const Node& node = source_.nodes[value.node];
      if (!is<op::Map>(node.op) || !reads.for_values[value] || reads.by_kernel[value]) continue;
      if (const std::set<Value> large = large_operands(value); large.size() == 1)
        reads.for_values[*large.begin()] = true;
    }
    return reads;
  }

  /// Those that are no variables, and are not broadcast from much less.
  std::set<Value> large_operands(Value value) const {
    constexpr int64_t kSmallFactor = 8;
    std::set<Value> large;
    for (const Value input : source_.producer(value).inputs) {
      const Value whole = source_.viewed(input);
      if (!is_stored(source_.producer(whole).op) &&
          source_.type(whole).count() * kSmallFactor > source_.type(value).count())
        large.insert(whole);
    }
    return large;
  }

  bool is_large(Value value) const {
    constexpr size_t kLeastBytes = size_t{256} << 10;
    return source_.type(value).bytes() >= kLeastBytes;
  }

  /// Nothing if it needs a large value that would not be kept.
  std::optional<std::set<Value>> operands_of(
      Value value, const ValueMap<std::optional<std::set<Value>>>& known) const {
    std::set<Value> all;
    for (const Value whole : large_operands(value)) {
      if (!known[whole]) return std::nullopt;
      all.insert(known[whole]->begin(), known[whole]->end());
    }
    return all;
  }

  void drop_with_ancestors(Value value, const std::set<Value>& kept) {
    if (kept.empty()) return;  // It is a weight's, or a constant.
    for (Values open{value}; !open.empty();) {
      const Value next = source_.viewed(open.back());
      open.pop_back();
      const Node& node = source_.producer(next);
      if (is_dropped_[next] || kept.contains(next) || !is<op::Map>(node.op) || !is_large(next))
        continue;
      is_dropped_[next] = true;
      open.insert(open.end(), node.inputs.begin(), node.inputs.end());
    }
  }

  static int first_of_backward(const Graph& graph) {
    const auto first = std::ranges::find_if(
        graph.nodes, [](const Node& node) { return node.site.phase == Phase::backward; });
    return static_cast<int>(first - graph.nodes.begin());
  }

  /// Segments that save about equally many activations, cut where little passes between them.
  Cuts cuts_for(int segments) const {
    const double share = static_cast<double>(saved_before_.back()) / segments;
    const auto position = [&](double shares) {
      return std::ranges::lower_bound(saved_before_, static_cast<int64_t>(shares * share)) -
             saved_before_.begin();
    };
    Cuts cuts;
    for (int i = 1; i < std::min(segments, forward_size_); ++i) {
      const auto cost = [&](int cut) {
        return std::pair(crossing_[cut],
                         std::abs(static_cast<double>(saved_before_[cut]) - (i * share)));
      };
      auto best = static_cast<int>(position(i - 0.5));
      for (auto cut = best, last = static_cast<int>(position(i + 0.5)); cut <= last; ++cut) {
        if (cost(cut) < cost(best)) best = cut;
      }
      if (best > (cuts.empty() ? 0 : cuts.back())) cuts.push_back(best);
    }
    return cuts;
  }

  /// The most that is alive while backward is in any one segment.
  int64_t peak_bytes(Cuts cuts) const {
    cuts.push_back(forward_size_);
    int64_t peak = 0;
    int64_t kept = 0;
    int start = 0;
    for (const int end : cuts) {
      kept += crossing_[start];
      peak = std::max(peak, kept + saved_before_[end] - saved_before_[start]);
      start = end;
    }
    return peak;
  }

  Cuts leanest_cuts() const {
    constexpr int kMostSegments = 64;
    Cuts best;
    for (int segments = 2; segments <= kMostSegments; ++segments) {
      if (Cuts cuts = cuts_for(segments); peak_bytes(cuts) < peak_bytes(best))
        best = std::move(cuts);
    }
    return best;
  }

  /// Whether backward must compute the value again.
  bool is_dropped(Value value) const { return is_dropped_[source_.viewed(value)]; }

  Value recomputed(Value value) {
    std::set<int> missing;
    for (Values open{value}; !open.empty();) {
      const Value next = open.back();
      open.pop_back();
      if (again_[next].defined() || !is_dropped(next) || !missing.insert(next.node).second)
        continue;
      const Values& inputs = source_.producer(next).inputs;
      open.insert(open.end(), inputs.begin(), inputs.end());
    }
    for (const int n : missing) {
      Node node = source_.nodes[n];
      node.site.phase = Phase::recompute;
      for (Value& input : node.inputs) input = is_dropped(input) ? again_[input] : kept(input);
      add(std::move(node), n, again_);
    }
    return again_[value];
  }

  /// A new view, or else fusion would see a shared operand and move the copy up to its original.
  Value kept(Value value) {
    if (!again_[value].defined()) {
      const TensorType& type = source_.type(value);
      again_[value] = graph_.add({op::Reshape{type.shape}, {translated_[value]}, {type}});
    }
    return again_[value];
  }

  void add(Node node, int original, ValueMap<Value>& known) {
    const auto results = static_cast<int>(node.types.size());
    const int added = graph_.add(std::move(node)).node;
    for (int i = 0; i < results; ++i) known[Value{original, i}] = {added, i};
  }

  const Graph& source_;
  int forward_size_;
  ValueMap<int> last_forward_read_;
  std::vector<int64_t> saved_before_;  ///< Bytes for backward, of the nodes before each.
  std::vector<int64_t> crossing_;      ///< Bytes that a cut before each node would keep.
  ValueMap<bool> is_dropped_;
  Graph graph_;
  ValueMap<Value> translated_;
  ValueMap<Value> again_;
};

}  // namespace

Graph recompute(const Graph& graph, int segments) {
  Recomputer recomputer(graph);
  recomputer.drop_segments(segments);
  return std::move(recomputer).run();
}

Graph recompute_elementwise(const Graph& graph) {
  Recomputer recomputer(graph);
  recomputer.drop_elementwise();
  return std::move(recomputer).run();
}

}  // namespace tutti
