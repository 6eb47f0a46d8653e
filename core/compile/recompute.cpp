// Activation checkpointing. Backward reads much of what forward made, so all of that is alive at
// once. This pass cuts forward into segments and keeps only what passes between them. Backward gets
// its other operands from copies of the nodes that made them, placed just before their first
// reader. With about sqrt(n) segments, memory grows as sqrt(n), for the price of one more forward
// pass.

#include <algorithm>
#include <numeric>
#include <set>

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

  Graph run(int segments) && {
    cuts_ = segments > 0 ? cuts_for(std::min(segments, forward_size_)) : leanest_cuts();
    if (cuts_.empty() || forward_size_ == source_.size()) return source_;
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
  bool is_dropped(Value value) const {
    value = source_.viewed(value);
    const Node& node = source_.producer(value);
    const auto end = std::ranges::upper_bound(cuts_, value.node);
    // Statistics are small, and cost a pass over something large.
    return end != cuts_.end() && last_forward_read_[value] < *end && !is_stored(node.op) &&
           !is<op::CallOut, op::Await, op::Reduce>(node.op);
  }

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
  Cuts cuts_;
  Graph graph_;
  ValueMap<Value> translated_;
  ValueMap<Value> again_;
};

}  // namespace

Graph recompute(const Graph& graph, int segments) { return Recomputer(graph).run(segments); }

}  // namespace tutti
