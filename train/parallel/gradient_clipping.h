#pragma once

// Gradient clipping by the global norm, as `clip_grad_norm_` does it. That norm also tells whether
// a step is finite.

#include <cmath>
#include <optional>
#include "core/ops/ops.h"

namespace tutti {

/// Traced float32 scalars.
struct GradientNorm {
  /// From a vector of each parameter's sum of squares, whose first has the given index.
  static GradientNorm of(const Tensor& each, size_t first = 0) {
    const Tensor index = cast(iota(each.count()), DType::float32) + first;
    const Tensor lowest = min(where(is_finite(each), HUGE_VAL, index));
    return {sum(each), where(is_finite(lowest), lowest, -1)};
  }
  GradientNorm operator+(const GradientNorm& later) const {
    return {squares + later.squares,
            where(first_non_finite >= 0, first_non_finite, later.first_non_finite)};
  }
  GradientNorm times(const Tensor& factor) const {
    return {square(sqrt(squares) * factor), first_non_finite};
  }
  Tensor value() const { return sqrt(squares); }
  /// What clipping multiplies the gradients by.
  Tensor clip_factor(std::optional<double> most) const {
    return most ? minimum(*most / (value() + 1e-6), 1) : ones(squares.type());
  }

  Tensor squares = zeros({DType::float32, {}});
  Tensor first_non_finite = full({DType::float32, {}}, -1);  ///< A parameter's index, or -1.
};

}  // namespace tutti
