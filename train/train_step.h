#pragma once

#include <deque>
#include <map>
#include <optional>

#include "core/program.h"
#include "core/trace.h"
#include "train/descent.h"
#include "train/stopwatch.h"
#include "train/weight_average.h"

namespace tutti {

/// What one step took of this rank. On a device, all waiting for it counts as computing.
struct StepCost {
  double seconds = 0;
  double data_seconds = 0;     ///< Of those, waiting for batches.
  double network_seconds = 0;  ///< And for other ranks.
  int64_t bytes_sent = 0;
};

struct LossTotal {
  double sum = 0;
  double weight = 0;

  double mean() const { return sum / weight; }
  LossTotal operator+(const LossTotal& other) const {
    return {sum + other.sum, weight + other.weight};
  }
};

/// What a rank asks of them all. Each includes the one before it.
enum class Wish : uint8_t { none, save, stop };

/// What one step came to. It is the same on all ranks, or if `is_local`, on those of a replica.
struct StepOutcome {
  int64_t step = 0;  ///< From 0.
  double learning_rate = 0;
  bool is_local = false;
  std::vector<LossTotal> losses;  ///< Of each objective.
  double gradient_norm = 0;       ///< Before clipping.
  bool is_skipped = false;        ///< Whether any objective's update was.
  bool is_overflow = false;       ///< Skipped only because a loss scale was too high.
  Wish wish = Wish::none;         ///< The strongest of any rank.
  Variable non_finite;            ///< The parameter nearest the loss whose gradient is not finite.
  StepCost cost;
  /// On a device, this is only when the host heard of it.
  Clock::time_point ended;
};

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
    Wish wish = Wish::none;
  };

  /// Moves the model to the arena's device. The job, the plan and the topology must outlive this.
  TrainStep(const Job& job, const SyncPlan& plan, const Topology& topology,
            const std::shared_ptr<Arena>& arena);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// This rank's micro-batches from a step on, as `run` takes them.
  Loader make_loader(int64_t first_step = 0) const;
  /// Enqueues a step on the loader's next micro-batches. At most two may be pending.
  void run(const Request& request, Loader& loader);
  int pending() const { return static_cast<int>(pending_.size()); }
  /// Waits for the oldest pending step.
  StepOutcome take_outcome();

  /// Brings `state` to rest, so that it can be saved. All ranks call this together, with a
  /// communicator for host tensors.
  void settle(Communicator& hosts);
  /// What must be saved besides the model's own state.
  SavedStates state() const;
  /// Calls `work` while the model holds what evaluation and checkpoints are to see: with
  /// `train.ema`, the average of its weights. Save and restore `state` in there.
  void with_average(const std::function<void()>& work) const;

  /// Null in mode `full`.
  const Fragments* fragments() const { return fragments_ ? &*fragments_ : nullptr; }
  /// The parameters that train, in the model's order.
  Variables trained() const;
  const std::deque<Descent>& descents() const { return descents_; }
  /// Compiles the programs for a whole batch after warm-up, and returns each objective's last.
  std::vector<const Program*> prepare();

 private:
  /// One round of a step's micro-batches.
  struct Pass {
    Compiled earlier;
    Compiled last;
    Readback* verdicts;  ///< Null if it updates nothing.
  };

  void add_passes(Phase phase, const std::shared_ptr<Arena>& arena);
  Tensors trace_finish(const Descent& descent, const Tensors& arguments, Phase phase) const;
  Phase phase_of(int64_t step) const {
    return step < plan_.warmup_steps ? Phase::warm_up : Phase::main;
  }
  Share share() const { return job_.share(topology_.world().rank(), topology_.world().size()); }

  const Job& job_;
  const SyncPlan& plan_;
  const Topology& topology_;
  Backend& backend_;

  CarriedState carried_;
  std::deque<Descent> descents_;
  std::optional<Fragments> fragments_;
  std::optional<WeightAverage> average_;

  std::map<Phase, std::vector<Pass>> passes_;
  std::map<const Program*, int64_t> traffic_;
  Feed feed_;
  std::deque<Readback> verdicts_;  ///< Of each descent.
  std::deque<StepOutcome> pending_;
};

}  // namespace tutti
