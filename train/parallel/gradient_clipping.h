#pragma once

// Gradient clipping by the global norm, as `clip_grad_norm_` does it. That norm also tells whether
// a step is finite.

#include <optional>
#include "core/ops/ops.h"

namespace tutti {

/// Traced float32 scalars, gathered parameter by parameter.
struct GradientNorm {
  void add(const Tensor& own_squares, size_t parameter) {
    *this = *this + GradientNorm{own_squares, where(is_finite(own_squares), -1.0, parameter)};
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
