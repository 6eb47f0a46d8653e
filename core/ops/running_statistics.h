#pragma once

// Batch norm's running mean and variance, and its batch statistics in training, which may be
// synchronised over the ranks (SyncBatchNorm).

#include "core/graph/variable.h"
#include "core/ops/reductions.h"

namespace tutti {

/// Batch norm's statistics for inference, updated as in PyTorch.
struct RunningStatistics {
  Variable mean;
  Variable variance;
  double momentum;          ///< The weight of the latest batch.
  bool is_unbiased = true;  ///< Whether `variance` has Bessel's correction, as PyTorch's has.

  /// Each channel's moments in x [N, C, ...], or in the `GlobalBatch`. The running averages move
  /// towards them. Given a mask [N, 1, ...], they are of the places where that is true.
  Moments follow(const Tensor& x, const Tensor& mask = {}) const;
};

}  // namespace tutti
