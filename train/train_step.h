#pragma once

#include "core/program.h"
#include "core/transfer.h"
#include "dist/buckets.h"
#include "train/job.h"

namespace tutti {

/// What one step came to. It is the same on all ranks.
struct StepOutcome {
  int64_t step = 0;  ///< From 0.
  double loss_sum = 0;
  double loss_weight = 0;
  double gradient_norm = 0;  ///< Before clipping.
  bool is_skipped = false;
  bool wants_checkpoint = false;  ///< Whether any rank asked for one.
  Variable non_finite;            ///< The parameter nearest the loss whose gradient is not finite.
};

/// Forward, backward, the exchange of gradients and the update, compiled into one program. With
/// accumulation, a smaller program takes each micro-batch but the last.
///
/// The programs decide on the device whether to skip a step, so the host never waits for one to
/// finish before it enqueues the next. It learns each outcome a step later.
class TrainStep {
 public:
  /// Moves the model to the arena's device. The job and the communicator must outlive this.
  TrainStep(const Job& job, Communicator& communicator, const std::shared_ptr<Arena>& arena);
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// Enqueues a step on the loader's next micro-batches. At most two may be pending.
  void run(int64_t step, Loader& loader, bool wants_checkpoint);
  int pending() const { return outcomes_.size(); }
  /// Waits for the oldest pending step.
  StepOutcome take_outcome();

  /// What must be saved besides the model's own state.
  Variables state() const;
  /// What holds the sums over micro-batches during a step.
  const Variables& accumulators() const { return sums_; }
  /// The parameters that the loss does not depend on. They stay as they are.
  const Variables& unreached() const { return unreached_; }
  bool uses_batch_statistics() const { return uses_batch_statistics_; }
  /// Compiles the programs for the largest micro-batch, and returns the one that ends a step.
  const Program& prepare();

 private:
  struct Controls;
  struct Contribution;

  void order_parameters();
  void create_state();
  Contribution contribute(const Tensors& arguments, const Controls& controls) const;
  Tensors trace_accumulation(const Tensors& arguments) const;
  Tensors trace_finish(const Tensors& arguments) const;
  void update(const Tensors& gradients, const Tensor& scale, const Tensor& is_sound,
              const Controls& controls) const;

  const Job& job_;
  Communicator& communicator_;
  Backend& backend_;
  int micro_batches_;

  Variables parameters_;  ///< In the order in which backward finishes their gradients.
  Variables unreached_;
  Variables buffers_;
  bool uses_batch_statistics_ = false;
  std::optional<Buckets> buckets_;

  std::vector<Variables> slots_;  ///< The optimiser's, for each parameter.
  Variable update_count_;
  // These last for one step, and exist only with accumulation.
  Variables sums_;            ///< Of each gradient, then of the loss and its weight.
  Variables buffers_before_;  ///< To go back to if the step is skipped.

  Compiled accumulate_;
  Compiled finish_;
  std::array<Tensor, 2> staged_controls_;
  Tensors arguments_;
  Uploader uploader_;
  Readback outcomes_;
};

}  // namespace tutti
