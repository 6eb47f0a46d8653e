#pragma once

// The compiled training step, which the loop in train/trainer.cpp calls once for each global batch.

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "core/graph/trace.h"
#include "core/runtime/program.h"
#include "io/data/pipeline.h"
#include "train/optim/weight_average.h"
#include "train/step/objective_step.h"
#include "train/step/step_outcome.h"

namespace tutti {

/// Runs a job's steps. For each objective, forward, backward, the exchange of gradients and the
/// update are one program. With accumulation, a smaller one takes each micro-batch but the last.
///
/// The programs decide on the device whether to skip a step, so the host never waits for one to
/// finish before it enqueues the next. It learns each outcome a step later.
class TrainStep {
 public:
  struct Request {
    int64_t step;
    int64_t plateaus = 0;  ///< For the schedule.
    StopRequest stop_request = StopRequest::none;
  };
  /// What is left to do of a step in which an elastic job has lost a group.
  struct Leftover {
    std::vector<LossTotal>
        losses;                 ///< Of the objectives that were committed, and are not repeated.
    std::set<int> unexchanged;  ///< See `Strategy`.
  };
  /// Whether another step, for the same group of ranks, has already placed the model.
  enum class Model : bool { unplaced, placed };

  /// Moves the model to the arena's device, and has it stored in any shards. The topology, and what
  /// the plan refers to, must outlive this.
  TrainStep(StepPlan plan, const Topology& topology, const std::shared_ptr<Arena>& arena,
            Model placement = Model::unplaced);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// This rank's micro-batches from a step on, as `run` takes them.
  Loader make_loader(int64_t first_step = 0) const;
  /// Enqueues a step on the loader's next micro-batches. At most two may be pending. Throws
  /// `RanksLost` if it was not committed, which leaves the state as it was.
  void run(const Request& request, Loader& loader);
  int pending() const { return static_cast<int>(pending_.size()); }
  /// Waits for the oldest pending step.
  StepOutcome take_outcome();

  /// Completes what is in flight, so that `state` can be saved. All ranks call this together, with
  /// a communicator for host tensors.
  void settle(Communicator& hosts);
  /// What must be saved besides the model's own state.
  SavedStates state() const;
  /// Moves another step's state here, which must be settled. That one keeps no memory.
  void take_over(TrainStep& other);
  Leftover leftover() const;
  /// Repeats the exchanges, and has the next `run` go on where the step was broken off.
  void resume(const Leftover& leftover);
  /// Calls `work` while the model holds what evaluation and checkpoints are to see: with
  /// `train.ema`, the average of its weights. Save and restore `state` in there.
  void with_average(const std::function<void()>& work) const;

  const StepPlan& plan() const { return plan_; }
  const Topology& topology() const { return topology_; }
  const Strategy& strategy() const { return *strategy_; }
  /// The parameters that train, in the model's order.
  Variables trained() const;
  /// Those that never change.
  Variables constant() const;
  const std::deque<ObjectiveStep>& objective_steps() const { return objective_steps_; }
  struct Run {
    const Program* program;
    int times;     ///< In a step.
    bool updates;  ///< Whether it is an objective's last.
  };
  /// The types of a micro-batch of so many samples, or of the longest packed one.
  TensorTypes argument_types(int64_t samples) const;
  /// Compiles the programs for the other lengths of packed rows, so that no step waits for one.
  void prepare_all_lengths();
  int64_t length_count() const { return dealer_ ? std::ssize(dealer_->lengths()) : 1; }
  /// Compiles the programs for a whole batch after warm-up. With sharded parameters, all ranks must
  /// call this before any step.
  std::vector<Run> prepare();

 private:
  /// One round of a step's micro-batches.
  struct Pass {
    Compiled earlier;
    Compiled last;
    size_t objective;
    Readback* results;  ///< Null if it updates nothing.
  };

  void add_passes(SyncStage stage, const std::shared_ptr<Arena>& arena);
  Tensors trace_finish(const ObjectiveStep& objective, const Tensors& arguments,
                       SyncStage stage) const;
  [[noreturn]] void break_off(size_t objective);
  SyncStage stage_of(int64_t step) const {
    return step < plan_.sync.warmup_steps ? SyncStage::warm_up : SyncStage::main;
  }
  BatchShard shard() const {
    return plan_.shard(topology_.world().rank(), topology_.world().size());
  }

  StepPlan plan_;
  const Topology& topology_;
  Backend& backend_;
  Pipeline data_ = plan_.data;
  std::shared_ptr<const Dealer> dealer_ = plan_.dealer(topology_.world().size());
  /// Images go to a GPU as bytes, a quarter of the size, and are looked up in this table there.
  Tensor levels_ = backend_.is_host() ? Tensor() : data_.stop_at_bytes();

  std::unique_ptr<Strategy> strategy_;
  CarriedState carried_;
  std::deque<ObjectiveStep> objective_steps_;
  std::optional<WeightAverage> average_;

  std::map<SyncStage, std::vector<Pass>> passes_;
  std::map<const Program*, int64_t> traffic_;
  Feed feed_;
  std::deque<Readback> results_;  ///< Of each objective.
  std::deque<StepOutcome> pending_;
  std::vector<LossTotal> committed_;  ///< The losses of `Leftover`.
};

}  // namespace tutti
