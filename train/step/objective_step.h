#pragma once

// The traced body of a training step, with gradient accumulation, mixed precision and loss scaling.
// `TrainStep` compiles and runs it.

#include <optional>

#include "train/optim/loss_scale.h"
#include "train/step/carried_state.h"
#include "train/step/step_plan.h"
#include "train/step/updater.h"

namespace tutti {

/// Traces one objective's part in a step: forward and backward for each micro-batch, and after the
/// last of them the exchange and the update. Each function takes the arguments of a `Feed`.
class ObjectiveStep {
 public:
  /// The model is on the strategy's back end. The arguments must outlive this.
  ObjectiveStep(const StepPlan& plan, size_t objective, const Strategy& strategy,
                const CarriedState& carried);

  /// A loss of several terms divides each by its own weight over the whole batch. Gradients are
  /// added up across terms, so those weights must be found first, in a pass of their own.
  bool needs_weighing() const { return term_weights_.defined(); }
  void trace_weighing(const Tensors& arguments, SyncStage stage, bool is_last) const;
  void trace_accumulation(const Tensors& arguments, SyncStage stage) const;
  StepResult trace_finish(const Tensors& arguments, SyncStage stage) const;

  /// In the order in which backward finishes their gradients, but those with sparse ones last.
  const Variables& parameters() const { return parameters_; }
  /// Those of the objective that are not frozen, and yet its loss does not depend on.
  const Variables& unreached() const { return unreached_; }
  /// The frozen parameters that the model assigns itself, as it might a moving average.
  const Variables& assigned() const { return assigned_; }
  bool uses_batch_statistics() const { return batch_norm_values_.has_value(); }
  /// The fewest values for each channel that any such batch norm gets from a full micro-batch.
  std::optional<int64_t> batch_norm_values() const { return batch_norm_values_; }
  /// What holds the sums over micro-batches during a step.
  Variables accumulators() const;
  SavedStates state() const;

 private:
  struct Contribution;

  LossTerms dry_run(TensorTypes arguments) const;
  void survey(const Variables& candidates, Backend& backend);
  std::vector<int64_t> row_capacities(const TensorTypes& arguments) const;
  void create_accumulators(Backend& backend);
  bool spans_ranks() const {
    return plan_.sync.has_global_batch_norm || plan_.task.gathers_batch();
  }
  Tensor loss_scale() const;
  WeightedSum joined(const LossTerms& terms, const Tensor& sample_weights) const;
  Tensors forward_and_backward(const Tensors& arguments, SyncStage stage) const;
  Contribution contribute(const Tensors& arguments, SyncStage stage) const;

  const StepPlan& plan_;
  size_t objective_;
  const Strategy& strategy_;
  const CarriedState& carried_;

  int64_t largest_micro_batch_;

  Variables parameters_;
  Variables tables_;  ///< Those of them whose gradients are sparse.
  Variables unreached_;
  Variables assigned_;
  Variables buffers_;  ///< All else that a step may assign.
  std::optional<int64_t> batch_norm_values_;
  std::optional<Updater> updater_;
  std::optional<LossScale> loss_scale_;

  // These last for one step. The last three exist only with accumulation.
  Variable term_weights_;  ///< Of each term, then of the samples.
  Variables sums_;         ///< Of each dense gradient, then of the loss and its weight.
  std::vector<RowAccumulator> row_sums_;
  Variables buffers_before_;  ///< To go back to if the step is skipped.
};

}  // namespace tutti
