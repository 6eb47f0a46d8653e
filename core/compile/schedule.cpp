// Call-outs keep their order, which all ranks share. Each is issued as soon as the nodes that it
// needs have run, so an await, which nothing needs until then, comes as late as it can. All other
// nodes keep the order of the trace.

#include <algorithm>
#include <set>

#include "core/compile/cost.h"
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph) : graph_(graph), done_(graph.nodes.size()) {}

  std::vector<int> run() && {
    std::vector<int> call_outs;
    std::vector<int> everything;
    for (int n = 0; n < graph_.size(); ++n) {
      everything.push_back(n);
      if (is<op::CallOut>(graph_.nodes[n].op)) call_outs.push_back(n);
    }
    for (auto next = call_outs.begin(); next != call_outs.end(); ++next) {
      const std::vector<int> needed = missing_for(*next);
      const auto is_await = [this](int n) { return is<op::Await>(graph_.nodes[n].op); };
      if (std::ranges::any_of(needed, is_await)) {
        const std::vector<int> own = unblocked(needed);
        emit(own);
        compute_before_relay({next + 1, call_outs.end()}, cost_of(own));
      }
      emit(needed);
    }
    emit(unblocked(everything));
    emit(everything);
    return std::move(order_);
  }

 private:
  /// The node and what it still needs, in the order of the trace.
  std::vector<int> missing_for(int target) const {
    std::set<int> found{target};
    for (std::vector<int> open{target}; !open.empty();) {
      const int n = open.back();
      open.pop_back();
      for (const Value input : graph_.nodes[n].inputs) {
        if (!done_[input.node] && found.insert(input.node).second) open.push_back(input.node);
      }
    }
    return {found.begin(), found.end()};
  }

  /// Those of the nodes that can run without starting or awaiting anything.
  std::vector<int> unblocked(const std::vector<int>& nodes) const {
    std::set<int> runnable;
    const auto is_ready = [&](Value input) {
      return done_[input.node] || runnable.contains(input.node);
    };
    for (const int n : nodes) {
      const Node& node = graph_.nodes[n];
      if (!done_[n] && !is<op::CallOut, op::Await>(node.op) &&
          std::ranges::all_of(node.inputs, is_ready)) {
        runnable.insert(n);
      }
    }
    return {runnable.begin(), runnable.end()};
  }

  int64_t cost_of(const std::vector<int>& nodes) const {
    int64_t total = 0;
    for (const int n : nodes) total += estimated_cost(graph_, graph_.nodes[n]);
    return total;
  }

  /// An exchange in two phases must await the first to start the second. Doing half of the work for
  /// the following exchange first keeps both phases in flight during computation. `spent` is what
  /// has been computed since the last start.
  void compute_before_relay(std::span<const int> later, int64_t spent) {
    constexpr size_t kLookAhead = 4;
    for (const int call_out : later.first(std::min(later.size(), kLookAhead))) {
      const std::vector<int> work = unblocked(missing_for(call_out));
      const int64_t left = cost_of(work);
      if (left == 0) continue;
      const int64_t half = (spent + left) / 2;
      for (auto n = work.begin(); spent < half && n != work.end(); ++n) {
        spent += cost_of({*n});
        emit({*n});
      }
      return;
    }
  }

  void emit(const std::vector<int>& nodes) {
    for (const int n : nodes) {
      if (!done_[n]) order_.push_back(n);
      done_[n] = true;
    }
  }

  const Graph& graph_;
  std::vector<bool> done_;
  std::vector<int> order_;
};

}  // namespace

Graph schedule(Graph graph) {
  const std::vector<int> order = Scheduler(graph).run();
  return reordered(std::move(graph), order);
}

}  // namespace tutti
