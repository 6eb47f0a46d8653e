#pragma once

// The exponential moving average (EMA) of the weights, for `train.ema`.

#include "dist/packing.h"

namespace tutti {

/// An exponential average of a model's state, as PyTorch's `AveragedModel` keeps with
/// `use_buffers`.
///
/// Outside the steps, the average stands in the model's own variables, so that evaluation,
/// checkpoints and export need not know of it. The weights that train wait in `state` meanwhile.
class WeightAverage {
 public:
  /// Of those variables that are floats and not frozen. Their sharing must be final.
  WeightAverage(const Variables& model, double decay, Sharing count_sharing, Backend& backend);

  /// Traces one update, which changes nothing unless the step is finite. The first copies the
  /// weights.
  void trace_update(const Tensor& is_finite_step) const;
  /// Puts the average in the model's place, or takes it out again.
  void swap() const;
  /// Save and restore this while the average is in the model's place.
  SavedStates state() const;

 private:
  double decay_;
  Variables model_;
  Variables spares_;
  Variable count_;
};

}  // namespace tutti
