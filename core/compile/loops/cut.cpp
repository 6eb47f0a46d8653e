#include "core/compile/loops/cut.h"

#include <deque>
#include <map>

#include <utility>
#include "core/compile/cost.h"
#include "core/compile/loops/min_cut.h"

namespace tutti::fusion {
namespace {

/// How many maps of earlier loops a loop considers computing again.
constexpr int kMostRecomputed = 32;

/// What a loop does, given which maps of earlier loops it computes again.
struct Work {
  std::set<int> computed;
  std::set<Value> loaded;
  int numbers = 0;
};

/// Cuts the loops from last to first, so that each knows which of its values are needed.
class Cutter {
 public:
  Cutter(const Graph& graph, const Partition& partition, const Backend& backend)
      : graph_(graph),
        cost_of_byte_(cost_of_byte(backend)),
        partition_(partition),
        result_{ValueMap<bool>(graph, false), std::vector<std::set<int>>(partition.units.size())},
        needed_(partition.units.size()),
        extra_results_(partition.units.size()) {}

  /// Only the loops for which `is_included` holds are cut. `expected` is what else will be stored.
  Cut run(bool (*is_included)(Phase), const ValueMap<bool>& expected) && {
    expected_ = &expected;
    for (const Value result : graph_.results()) store(result);
    for (const Unit& unit : partition_.units) {
      if (unit.is_loop) continue;
      for (const Value input : graph_.nodes[unit.members[0]].inputs) store(input);
    }
    for (loop_ = static_cast<int>(partition_.units.size()) - 1; loop_ >= 0; --loop_) {
      const Unit& unit = partition_.units[loop_];
      if (!unit.is_loop || !is_included(graph_.nodes[unit.members[0]].site.phase)) continue;
      const std::set<int> again = cheapest_to_recompute();
      Work work = work_if([&](int n) { return again.contains(n); });
      if (!fits(work)) work = work_if([&](int n) -> bool { return partition_.is_inlined[n]; });
      for (const Value value : work.loaded) store(value);
      result_.computed[loop_] = std::move(work.computed);
    }
    return std::move(result_);
  }

 private:
  void store(Value value) {
    value = graph_.viewed(value);
    if (std::exchange(result_.is_stored[value], true)) return;
    needed_[partition_.unit_of[value.node]].push_back(value);
    if (partition_.is_inlined[value.node]) ++extra_results_[partition_.unit_of[value.node]];
  }

  bool is_own(Value value) const { return partition_.unit_behind(graph_, value) == loop_; }
  /// The loop reads its own rows' values through views, which it does not need.
  Value source_of(Value value) const { return is_own(value) ? graph_.viewed(value) : value; }

  /// In the units of `cost_of`. A value that is not stored anyway has to be written too.
  int64_t cost_of_loading(Value value) const {
    const auto& [dtype, shape] = graph_.type(value);
    const int64_t elements = distinct_count(shape, graph_.layout(value).strides);
    const Value source = graph_.viewed(value);
    const bool is_extra =
        partition_.is_fusible[source.node] && !result_.is_stored[source] && !(*expected_)[source];
    return elements * static_cast<int64_t>(size_of(dtype)) * cost_of_byte_ * (is_extra ? 2 : 1);
  }

  /// Each value is two vertices. Cutting the edge between them loads it, and cutting the edge from
  /// the source to the first computes it.
  std::set<int> cheapest_to_recompute() const {
    constexpr int64_t kNever = FlowNetwork::kUnbounded;
    FlowNetwork network;
    std::map<Value, int> vertices;
    std::deque<Value> open;
    const auto require = [&](Value value, int reader) {
      const auto [found, is_new] = vertices.try_emplace(value);
      if (is_new) {
        found->second = network.add_vertex();
        network.add_edge(found->second, network.add_vertex(),
                         is_own(value) ? kNever : cost_of_loading(value));
        open.push_back(value);
      }
      network.add_edge(found->second + 1, reader, kNever);
    };
    for (const Value value : needed_[loop_]) require(value, FlowNetwork::kSink);

    for (int allowed = kMostRecomputed; !open.empty(); open.pop_front()) {
      const Node& node = graph_.producer(open.front());
      const int vertex = vertices[open.front()];
      if (!is_own(open.front())) {
        const auto* map = op_cast<op::Map>(node.op);
        const bool may_compute =
            map != nullptr && partition_.is_fusible[open.front().node] && allowed-- > 0;
        network.add_edge(FlowNetwork::kSource, vertex,
                         may_compute ? node.types[0].count() * cost_of(map->scalar) : kNever);
        if (!may_compute) continue;
      }
      for (const Value input : node.inputs) {
        if (!graph_.uniform_constant(input)) require(source_of(input), vertex);
      }
    }
    const std::vector<bool> is_computed = std::move(network).sink_side();
    std::set<int> nodes;
    for (const auto& [value, vertex] : vertices) {
      if (is_computed[vertex]) nodes.insert(value.node);
    }
    return nodes;
  }

  Work work_if(const std::function<bool(int)>& is_recomputed) const {
    Work work;
    for (Values open = needed_[loop_]; !open.empty();) {
      const Value value = source_of(open.back());
      open.pop_back();
      if (graph_.uniform_constant(value)) {
        ++work.numbers;
      } else if (!is_own(value) && !is_recomputed(value.node)) {
        work.loaded.insert(value);
      } else if (work.computed.insert(value.node).second) {
        std::ranges::copy(graph_.producer(value).inputs, std::back_inserter(open));
      }
    }
    return work;
  }

  static bool has_room(size_t operands, size_t instructions) {
    return operands <= op::Fused::kMaxOperands && instructions <= op::Fused::kMaxInstructions;
  }

  /// Whether the loop has room for the work, and the earlier ones for what they would have to
  /// store.
  bool fits(const Work& work) const {
    std::map<int, size_t> more_results;
    for (const Value value : work.loaded) {
      if (partition_.is_inlined[value.node] && !result_.is_stored[value])
        ++more_results[partition_.unit_of[value.node]];
    }
    for (const auto& [number, more] : more_results) {
      const Unit& unit = partition_.units[number];
      if (!has_room(unit.operands + extra_results_[number] + more, unit.instructions)) return false;
    }
    // A back end may keep any root between its passes, as one more operand.
    const size_t roots =
        std::ranges::count_if(work.computed, [&](int n) { return !partition_.is_inlined[n]; });
    return has_room(work.loaded.size() + roots + extra_results_[loop_],
                    work.loaded.size() + work.computed.size() + work.numbers);
  }

  const Graph& graph_;
  int64_t cost_of_byte_;
  const Partition& partition_;
  Cut result_;
  // By unit.
  std::vector<Values> needed_;
  std::vector<size_t> extra_results_;  ///< Inlined maps that it stores.
  const ValueMap<bool>* expected_ = nullptr;
  int loop_ = 0;
};

}  // namespace

Cut cut(const Graph& graph, const Partition& partition, const Backend& backend) {
  // Backward is cut first, and should know what forward stores for its own sake.
  const Cut forward =
      Cutter(graph, partition, backend)
          .run([](Phase phase) { return phase == Phase::forward; }, ValueMap<bool>(graph, false));
  return Cutter(graph, partition, backend).run([](Phase) { return true; }, forward.is_stored);
}

}  // namespace tutti::fusion
