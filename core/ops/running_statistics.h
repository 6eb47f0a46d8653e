#pragma once

#include "core/ops/reductions.h"
#include "core/variable.h"

namespace tutti {

/// What batch norm remembers for inference, and how, as in PyTorch.
struct RunningStatistics {
  Variable mean;
  Variable variance;
  double momentum;  ///< The weight of the latest batch.

  /// Each channel's moments in x [N, C, ...], or in the `GlobalBatch`. The running averages move
  /// towards them. Given a mask [N, 1, ...], they are of the places where that is true.
  Moments follow(const Tensor& x, const Tensor& mask = {}) const;
};

}  // namespace tutti
