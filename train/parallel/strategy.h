#pragma once

// A way to distribute training: how a parameter is read, how gradients are reduced over the ranks
// and applied, and what state that keeps. The training step knows no more of it than this
// interface.
//
// A new way is one file that derives from `Strategy`, and a line in `make_strategy`.

#include "core/runtime/program.h"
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

  explicit Strategy(Setup setup) : setup_(std::move(setup)) {}
  virtual ~Strategy() = default;
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;

  const Setup& setup() const { return setup_; }
  /// The ranks whose gradients are averaged at every step of a stage.
  virtual Communicator& scope(SyncStage /*stage*/) const { return setup_.topology.world(); }
  /// How the ranks' copies relate, of the weights and of whatever follows their updates.
  virtual Sharing sharing() const { return Sharing::replicated; }

  /// Traces what the model sees of a variable that this rank stores as `stored`.
  virtual Tensor read(const Variable& /*variable*/, const Tensor& stored) const { return stored; }
  /// The parameters come in the order in which backward finishes their gradients.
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
  virtual SavedStates state() const { return {}; }

 private:
  Setup setup_;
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
  if (setup.plan.shards_optimizer) return make_sharded_strategy(setup);
  return make_replicated_strategy(setup);
}

/// Gradient buckets for the parameters, each of which cuts into so many aligned shards.
std::vector<Packing> aligned_buckets(const Variables& parameters, int shards);
/// Names a bucket's ops in profiles.
ModulePath bucket_path(size_t bucket);

}  // namespace tutti
