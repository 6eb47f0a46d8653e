#pragma once

// The counterpart of PyTorch's `GradScaler`, for mixed precision in float16.

#include "core/graph/variable.h"

namespace tutti {

/// Dynamic loss scaling, which keeps float16 gradients in range. The scale halves when a gradient
/// overflows, and doubles after a long run of finite steps. It changes on the device, from a
/// finiteness check that is the same on all ranks, so they always agree on it.
class LossScale {
 public:
  /// For a loss that is a sum over so many samples. `prefix` starts the names of its state.
  LossScale(const std::string& prefix, int64_t batch_size, Backend& backend);

  /// What to multiply the loss by.
  Tensor value() const;
  /// Traces the next scale. Returns whether the step overflowed and a lower scale may mend that.
  Tensor adapt(const Tensor& is_finite_step, const Tensor& loss) const;
  Variables state() const { return {scale_, finite_steps_}; }

 private:
  double per_sample_;
  Variable scale_;
  Variable finite_steps_;
};

}  // namespace tutti
