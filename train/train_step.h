#pragma once

#include "core/program.h"
#include "core/transfer.h"
#include "train/job.h"
#include "train/loss_scale.h"
#include "train/updater.h"

namespace tutti {

/// What one step took of this rank. On a device, all waiting for it counts as computing.
struct StepCost {
  double seconds = 0;
  double data_seconds = 0;     ///< Of those, waiting for batches.
  double network_seconds = 0;  ///< And for other ranks.
  int64_t bytes_sent = 0;
};

/// What one step came to. It is the same on all ranks, or if `is_local`, on those of a replica.
struct StepOutcome {
  int64_t step = 0;  ///< From 0.
  bool is_local = false;
  double loss_sum = 0;
  double loss_weight = 0;
  double gradient_norm = 0;  ///< Before clipping.
  bool is_skipped = false;
  bool is_overflow = false;       ///< Skipped only because the loss scale was too high.
  bool wants_checkpoint = false;  ///< Whether any rank asked for one.
  Variable non_finite;            ///< The parameter nearest the loss whose gradient is not finite.
  StepCost cost;
};

/// Forward, backward, the exchange of gradients and the update, compiled into one program. With
/// accumulation, a smaller program takes each micro-batch but the last.
///
/// The programs decide on the device whether to skip a step, so the host never waits for one to
/// finish before it enqueues the next. It learns each outcome a step later.
class TrainStep {
 public:
  /// Moves the model to the arena's device. The job, the plan and the topology must outlive this.
  TrainStep(const Job& job, const SyncPlan& plan, const Topology& topology,
            const std::shared_ptr<Arena>& arena);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// Enqueues a step on the loader's next micro-batches. At most two may be pending.
  void run(int64_t step, Loader& loader, bool wants_checkpoint);
  int pending() const { return outcomes_.size(); }
  /// Waits for the oldest pending step.
  StepOutcome take_outcome();

  /// What must be saved besides the model's own state.
  SavedStates state() const;
  /// Null in mode `full`. Settle them before saving.
  Fragments* fragments() { return fragments_ ? &*fragments_ : nullptr; }
  /// What holds the sums over micro-batches during a step.
  const Variables& accumulators() const { return sums_; }
  /// The parameters that the loss does not depend on. They stay as they are.
  const Variables& unreached() const { return unreached_; }
  bool uses_batch_statistics() const { return uses_batch_statistics_; }
  /// Compiles the programs for a whole batch after warm-up, and returns the one that ends a step.
  const Program& prepare();

 private:
  struct Programs {
    Compiled accumulate;
    Compiled finish;
  };

  void order_parameters();
  void create_accumulators();
  Phase phase_of(int64_t step) const {
    return step < plan_.warmup_steps ? Phase::warm_up : Phase::main;
  }
  Tensor loss_scale() const;
  Tensors forward_and_backward(const Tensors& arguments, Phase phase) const;
  Tensors contribute(const Tensors& arguments, Phase phase) const;
  Tensors trace_accumulation(const Tensors& arguments, Phase phase) const;
  Tensors trace_finish(const Tensors& arguments, Phase phase) const;
  Function polling(Tensors (TrainStep::*body)(const Tensors&, Phase) const, Phase phase) const;
  const Tensors& upload(int64_t step, int micro_batch, const Batch& batch, bool wants_checkpoint);

  const Job& job_;
  const SyncPlan& plan_;
  const Topology& topology_;
  Backend& backend_;
  int micro_batches_;
  std::optional<DType> narrow_type_;  ///< Of mixed precision.

  Variables parameters_;  ///< In the order in which backward finishes their gradients.
  Variables unreached_;
  Variables buffers_;
  bool uses_batch_statistics_ = false;
  std::optional<Updater> updater_;
  std::optional<Fragments> fragments_;
  std::optional<LossScale> loss_scale_;
  // These last for one step, and exist only with accumulation.
  Variables sums_;            ///< Of each gradient, then of the loss and its weight.
  Variables buffers_before_;  ///< To go back to if the step is skipped.

  std::vector<Programs> programs_;  ///< By phase.
  std::map<const Program*, int64_t> traffic_;
  std::array<Tensor, 2> staged_controls_;
  Tensors arguments_;
  Uploader uploader_;
  Readback outcomes_;
  std::vector<StepCost> costs_;  ///< Of the pending steps.
};

}  // namespace tutti
