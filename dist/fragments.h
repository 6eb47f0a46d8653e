#pragma once

// Periodic weight averaging with an outer optimiser, for training over slow networks.
// train/parallel/local.cpp drives it.

#include <optional>
#include <set>

#include "core/runtime/program.h"
#include "dist/codec.h"
#include "dist/topology.h"

namespace tutti {

struct FragmentPlan {
  int parts = 1;
  int64_t period = 1;
  int64_t delay = 0;  ///< At most the period.
  double outer_rate = 1;
  double outer_momentum = 0;  ///< Nesterov's. With this and the rate as they are, a plain average.
  double weight = 1;          ///< Of this replica in the average. The mean over the replicas is 1.
};

/// Synchronises replicas that take local steps. It implements partial synchronisation, local SGD
/// and DiLoCo.
///
/// The weights are cut into equal fragments, each with an *anchor*: its last agreed value. Every
/// period, at staggered steps, the replicas average a fragment's change from its anchor, and an
/// outer optimiser moves the anchor by that. `delay` steps later each replica takes the new anchor,
/// plus whatever it has learnt in the meantime.
///
/// Steps are counted from the first in which the replicas take local steps. All ranks make each
/// call together.
class Fragments {
 public:
  /// The weights may be shards. The codec and the topology must outlive this.
  Fragments(Variables weights, const FragmentPlan& plan, const Codec& codec,
            const Topology& topology, const std::shared_ptr<Arena>& arena);

  /// Takes the weights, which are the same on all ranks, as the anchors.
  void begin();
  /// Does what is due once so many steps are done, and returns the bytes that this rank will send.
  int64_t after_step(int64_t steps);
  /// Completes the exchanges in flight, without merging them early, so that `state` can be saved.
  void settle();
  /// The fragments whose last exchange was not committed, since a replica was lost.
  const std::set<int>& unexchanged() const { return unexchanged_; }
  /// Exchanges and merges those at once. They are of earlier `Fragments` whose state this has
  /// taken.
  void repeat(const std::set<int>& parts);
  SavedStates state() const;
  /// The memory that it takes besides that and the shared arena.
  int64_t scratch_bytes() const;
  void release_scratch();
  /// What this rank sends, on average over a period.
  int64_t bytes_per_step() const;
  /// Whether exchanges are in flight during steps, which must then poll the communicator.
  bool streams() const { return plan_.delay > 0; }

 private:
  struct Fragment {
    int part;
    Channel channel;  ///< It may be empty, where the fragment is all in other shards.
    Variable anchor;
    Variable momentum;
    Variable sent;                 ///< The weights as they were when the exchange began.
    std::shared_ptr<Arena> arena;  ///< Of the exchange.
    std::optional<Program> capture;
    std::optional<Program> exchange;  ///< Only leaders send anything in it.
    std::optional<Program> merge;
  };
  struct Flight {
    Fragment* fragment;
    int64_t started;
    int phases_done = 0;
  };

  void compile(Fragment& fragment, const std::shared_ptr<Arena>& arena) const;
  void trace_exchange(const Fragment& fragment) const;
  void trace_merge(const Fragment& fragment) const;
  Tensors weight_values() const { return {weights_.begin(), weights_.end()}; }
  bool is_due(int part, int64_t steps) const;
  void note_exchange(const Fragment& fragment);
  void fly(int64_t steps);
  int64_t send(int64_t steps);
  int64_t merge(int64_t sent_at);

  Variables weights_;
  FragmentPlan plan_;
  const Topology* topology_;
  std::vector<Fragment> fragments_;
  std::vector<Flight> flights_;
  std::set<int> unexchanged_;
};

}  // namespace tutti
