#pragma once

// A way to distribute training: how gradients are reduced over the ranks and applied, and what
// state that keeps. The training step knows no more of it than this interface.
//
// Parameter sharding (FSDP) combines with each of them. Gradients are first reduce-scattered inside
// the group, and the strategy then works on shards, among the ranks that hold the same ones.
//
// A new way is one file that derives from `Strategy`, and a line in `make_strategy`.

#include <set>
#include "core/runtime/program.h"
#include "dist/sharding.h"
#include "dist/topology.h"
#include "train/optim/parameter_groups.h"
#include "train/parallel/gradient_clipping.h"
#include "train/parallel/sync_plan.h"

namespace tutti {

/// Whether a step is one of `sync.warmup_steps`, in which gradients are all-reduced uncompressed.
enum class SyncStage : uint8_t { warm_up, main };

/// What a step's update is traced with.
struct UpdateContext {
  SyncStage stage;
  Tensor to_mean;  ///< The factor from the sum of the ranks' gradients to the mean loss's gradient.
  Optimizer::Progress progress;
  GradientNorm sparse_norm;  ///< Of the row-sparse gradients, which bypass the strategy.
  std::optional<double> clip_norm;
};

struct ReducedGradients {
  Tensors sums;    ///< Whole or sharded, as `apply` takes them.
  Tensor to_mean;  ///< The factor from those to the mean loss's gradient.
  GradientNorm
      norm;  ///< Of that gradient, sparse parts included. It is not finite if any rank's is not.
};

/// Traces the update from one objective's gradients to new weights. It owns the optimiser's state
/// for those weights, and any codec's.
class ParameterUpdate {
 public:
  virtual ~ParameterUpdate() = default;
  /// Takes this rank's gradient of each parameter.
  virtual ReducedGradients reduce(const Tensors& gradients, const UpdateContext& context) const = 0;
  /// Assigns the parameters and the state. The caller undoes that if the step is not finite.
  virtual void apply(const ReducedGradients& gradients, const UpdateContext& context) const = 0;
  virtual SavedStates state() const = 0;
};

/// All ranks make each call together.
class Strategy {
 public:
  /// All of it must outlive the strategy.
  struct Setup {
    const SyncPlan& plan;
    const ParameterGroups& groups;
    const Topology& topology;
    std::shared_ptr<Arena> arena;
  };

  explicit Strategy(Setup setup);
  virtual ~Strategy() = default;
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;

  const Setup& setup() const { return setup_; }
  /// The ranks whose gradients are averaged at every step of a stage.
  Communicator& scope(SyncStage stage) const { return scope_in(setup_.topology, stage); }
  virtual Communicator& scope_in(const Topology& topology, SyncStage /*stage*/) const {
    return topology.world();
  }
  /// How the ranks' copies relate, of the weights and of whatever follows their updates.
  virtual Sharing sharing() const { return Sharing::replicated; }

  /// Has the model's parameters stored whole or in shards.
  void distribute(const Variables& parameters) const;
  /// Calls `take` with the number of each of this rank's gradients, and the gradient of what the
  /// rank stores: under FSDP its shard of the group's sum.
  void for_stored_gradients(const Tensors& gradients, SyncStage stage,
                            const std::function<void(size_t, const Tensor&)>& take) const;
  /// Of gradients that are shards if the optimiser's state is.
  GradientNorm norm_of(const Tensors& gradients) const;
  /// `Optimizer::update` for a variable that may be a shard, with the given value.
  Tensor updated(const Variable& stored, const Tensor& weight, const Tensor& gradient,
                 Tensors& slots, const Optimizer::Progress& progress) const;
  /// Null unless the parameters or the optimiser's state are sharded.
  const Sharding* sharding() const { return sharding_.get(); }

  /// Takes what is stored of the parameters, in the order in which backward finishes their
  /// gradients.
  virtual std::unique_ptr<ParameterUpdate> make_update(Variables parameters) const = 0;

  // The rest is for a strategy that also communicates between steps.

  /// Is told of all objectives' parameters, once their updates are made.
  virtual void attach(const Variables& /*trained*/) {}
  /// Traces one of the step's programs, and whatever must run beside it.
  virtual Tensors trace_program(const Function& body, const Tensors& arguments) const {
    return body(arguments);
  }
  virtual void before_step(int64_t /*step*/) {}
  /// Returns the bytes that this rank will send.
  virtual int64_t after_step(int64_t /*step*/) { return 0; }
  /// The mean of those.
  virtual int64_t bytes_between_steps() const { return 0; }
  /// Completes what is in flight, so that `state` can be saved.
  virtual void settle() {}
  /// The parts of the weights whose exchange failed, since an elastic job lost a group.
  virtual std::set<int> unexchanged() const { return {}; }
  /// Exchanges those of the strategy whose state this one has taken over.
  virtual void repeat_exchanges(const std::set<int>& /*parts*/) {}
  virtual SavedStates state() const { return {}; }
  /// The memory that it takes besides that and the arena.
  virtual int64_t scratch_bytes() const { return 0; }
  virtual void release_scratch() {}

 private:
  Setup setup_;
  std::shared_ptr<const Sharding> sharding_;
};

/// DDP: every rank has all weights and all optimiser state, and gradients are all-reduced.
std::unique_ptr<Strategy> make_replicated_strategy(Strategy::Setup setup);
/// ZeRO-1: gradients are reduce-scattered, each rank updates its shard, and weights are
/// all-gathered.
std::unique_ptr<Strategy> make_sharded_strategy(Strategy::Setup setup);
/// Local SGD, DiLoCo and partial synchronisation: replicas step alone and average their weights.
std::unique_ptr<Strategy> make_local_strategy(Strategy::Setup setup);

/// The one that the plan asks for.
inline std::unique_ptr<Strategy> make_strategy(const Strategy::Setup& setup) {
  if (setup.plan.has_local_steps()) return make_local_strategy(setup);
  if (setup.plan.shards_optimizer && setup.topology.world().size() > 1)
    return make_sharded_strategy(setup);
  return make_replicated_strategy(setup);
}

}  // namespace tutti
