#pragma once

// The end of a step, from one rank's gradients to new weights: what every `Strategy` has in common.

#include "models/losses/loss.h"
#include "train/parallel/strategy.h"
#include "train/step/row_updater.h"

namespace tutti {

/// The result of an update, as traced scalars that are the same on all ranks of the strategy's
/// scope.
struct StepResult {
  WeightedSum loss;
  Tensor stop_requests;  ///< The sum of the ranks'.
  Tensor warmup_factor;  ///< What the learning rate was multiplied by.
  Tensor gradient_norm;
  Tensor is_committed;      ///< Only where ranks may be lost.
  Tensor is_finite;         ///< And committed.
  Tensor first_non_finite;  ///< The index of a parameter whose gradient is to blame, or -1.
  Tensor is_overflow;       ///< Whether it is not finite only because the loss scale was too high.
};

/// Averages the loss, applies the learning rate's warm-up, updates row-sparse tables, and undoes a
/// step that is not finite. The dense parameters go through the strategy.
class Updater {
 public:
  /// This rank's part in a step. All but the gradients are scalars.
  struct Request {
    Tensors gradients;                       ///< Of the summed loss, times the loss scale.
    std::vector<RowGradient> row_gradients;  ///< The same for the tables.
    WeightedSum loss;
    Tensor loss_scale;
    Tensor learning_rate;  ///< Before warm-up is applied.
    int64_t warmup_updates;
    Tensor stop_request;  ///< A number to add up over the ranks along with the loss.
  };

  /// The parameters come in the order in which backward finishes their gradients, and then the
  /// tables, whose gradients are sparse. `prefix` starts the names of state that belongs to none of
  /// them. The strategy must outlive this.
  Updater(Variables parameters, const std::string& prefix, std::optional<double> clip_norm,
          const Strategy& strategy);

  /// Assigns the parameters and the state, which stay as they were unless the result is finite. It
  /// leaves `is_overflow` to whoever owns the loss scale.
  StepResult trace(const Request& request, SyncStage stage) const;
  SavedStates state() const;

 private:
  SavedStates dense_state() const;

  Variables parameters_;  ///< Without the tables.
  std::vector<RowUpdater> tables_;
  std::optional<double> clip_norm_;
  const Strategy& strategy_;
  std::unique_ptr<ParameterUpdate> dense_;
  Variable update_count_;
};

}  // namespace tutti
