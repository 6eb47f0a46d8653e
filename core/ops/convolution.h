#pragma once

// Sliding windows over x [N, C, ...] with 1 to 3 spatial axes. An option holds one number for
// each spatial axis, or one for all of them.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

struct ConvOptions {
  Shape stride = {1};
  Shape padding = {0};  ///< Zeros on both sides.
  Shape dilation = {1};
  int64_t groups = 1;
};

/// Cross-correlation with weight [O, C / groups, ...], plus bias [O] if there is one.
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
            const ConvOptions& options = {});

/// The transpose of `conv`, with weight [C, O / groups, ...]. `output_padding` adds positions at
/// the end of each spatial axis, which a stride leaves undecided.
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const ConvOptions& options = {}, const Shape& output_padding = {0});

struct PoolOptions {
  Shape size;
  Shape stride;  ///< The window's size if empty.
  Shape padding = {0};
  Shape dilation = {1};
};

Tensor max_pool(const Tensor& x, const PoolOptions& options);
/// Padding counts as zeros.
Tensor average_pool(const Tensor& x, const PoolOptions& options);
/// Over all the spatial axes, which stay with size 1.
Tensor global_average_pool(const Tensor& x);
Tensor global_max_pool(const Tensor& x);

enum class Interpolation : bool { nearest, linear };
/// Enlarges the spatial axes by whole factors, as PyTorch does without `align_corners`.
Tensor upsample(const Tensor& x, const Shape& factors,
                Interpolation interpolation = Interpolation::nearest);

}  // namespace tutti
#pragma GCC visibility pop
