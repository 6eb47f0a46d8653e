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
  /// towards them.
  Moments follow(const Tensor& x) const;
};

}  // namespace tutti
