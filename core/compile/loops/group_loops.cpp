// Horizontal fusion. A launch costs a GPU as much time as moving several megabytes, and a step has
// hundreds of smaller loops: one or more for each parameter's cast, norm and update.

#include <algorithm>

#include "core/compile/cost.h"
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

constexpr int64_t kSmallLoopBytes = 4 << 20;
/// Results of so few bytes may be computed long before they are needed.
constexpr size_t kSmallResultBytes = 64 << 10;

/// Loops that run at the position of the first.
struct LoopGroup {
  std::vector<int> members;
  size_t operands = 0;
};

class Grouper {
 public:
  explicit Grouper(const Graph& source)
      : source_(source), positions_(source.size()), read_in_backward_(source, false) {
    for (const Node& node : source.nodes) {
      if (node.site.phase == Phase::forward || is_view(node.op)) continue;
      for (const Value input : node.inputs) read_in_backward_[source.viewed(input)] = true;
    }
  }

  Graph run() && {
    for (int n = 0; n < source_.size(); ++n) {
      const Node& node = source_.nodes[n];
      positions_[n] = is_stored(node.op) ? -1 : n;
      if (is_barrier(node.op)) first_nearby_ = groups_.size();
      if (is<op::Fused>(node.op) && is_worth_grouping(node)) place(n);
    }
    auto group = groups_.begin();
    for (int n = 0; n < source_.size(); ++n) {
      if (group != groups_.end() && group->members[0] == n) {
        emit(group++->members);
      } else if (positions_[n] == n && !is_view(source_.nodes[n].op)) {
        emit({n});
      }
    }
    carry_interface(source_, graph_, [this](Value value) { return translate(value); });
    return std::move(graph_);
  }

 private:
  bool is_state(Value value) const {
    return is<op::State>(source_.producer(source_.viewed(value)).op);
  }

  /// Large loops over activations stay apart, so that each has the registers and the name it needs.
  bool is_worth_grouping(const Node& loop) const {
    const auto is_whole_state = [this](Value input) {
      const auto& [dtype, shape] = source_.type(input);
      return is_state(input) &&
             distinct_count(shape, source_.layout(input).strides) == element_count(shape);
    };
    return loop.site.path.empty() || std::ranges::any_of(loop.inputs, is_whole_state) ||
           bytes_moved(source_.call(loop)) <= kSmallLoopBytes;
  }

  /// Whether running the loop much earlier leaves the peak of memory alone. A weight's 16-bit copy
  /// is alive at that peak in any case, if backward reads it.
  bool may_run_early(int n) const {
    const Node& loop = source_.nodes[n];
    const bool is_of_weights =
        loop.site.phase == Phase::forward &&
        std::ranges::all_of(loop.inputs, [&](Value x) { return is_state(x); });
    for (Value result{n}; result.result < std::ssize(loop.types); ++result.result) {
      if (source_.type(result).bytes() > kSmallResultBytes &&
          !(is_of_weights && read_in_backward_[result])) {
        return false;
      }
    }
    return true;
  }

  void place(int n) {
    const Node& loop = source_.nodes[n];
    const size_t operands = loop.inputs.size() + loop.types.size();
    int ready = -1;
    for (const Value input : loop.inputs)
      ready = std::max(ready, positions_[source_.viewed(input).node]);
    const auto first = std::ranges::upper_bound(
        groups_.begin() + static_cast<int64_t>(may_run_early(n) ? 0 : first_nearby_), groups_.end(),
        ready, {}, [](const LoopGroup& group) { return group.members[0]; });
    auto group = std::find_if(first, groups_.end(), [&](const LoopGroup& each) {
      return each.operands + operands <= op::FusedGroup::kMaxOperands;
    });
    if (group == groups_.end()) group = groups_.emplace(group);
    group->members.push_back(n);
    group->operands += operands;
    positions_[n] = group->members[0];
  }

  /// Views and stored values are emitted when first read.
  Value translate(Value value) {
    if (!translated_[value].defined()) emit({value.node});
    return translated_[value];
  }

  void emit(const std::vector<int>& members) {
    Node node{source_.nodes[members[0]].op, {}, {}, {}, source_.nodes[members[0]].site};
    op::FusedGroup group;
    for (const int n : members) {
      const Node& member = source_.nodes[n];
      if (members.size() > 1) group.loops.push_back(std::get<op::Fused>(member.op));
      for (const Value input : member.inputs) node.inputs.push_back(translate(input));
      std::ranges::copy(member.types, std::back_inserter(node.types));
      std::ranges::copy(member.layouts, std::back_inserter(node.layouts));
    }
    if (members.size() > 1) node.op = std::move(group);
    Value added = graph_.add(std::move(node));
    for (const int n : members) {
      for (int i = 0; i < std::ssize(source_.nodes[n].types); ++i, ++added.result)
        translated_[Value{n, i}] = added;
    }
  }

  const Graph& source_;
  std::vector<int> positions_;  ///< By node: where it runs.
  ValueMap<bool> read_in_backward_;
  std::vector<LoopGroup> groups_;
  size_t first_nearby_ = 0;  ///< The first group since the latest barrier.
  Graph graph_;
  ValueMap<Value> translated_{source_};
};

}  // namespace

Graph group_loops(const Graph& graph) { return Grouper(graph).run(); }

}  // namespace tutti
