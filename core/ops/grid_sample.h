#pragma once

// The two halves of a spatial transformer. Both compute what PyTorch's of the same name do. A point
// lists the last spatial axis first, as (x, y), and runs from -1 to 1 over the image.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Whether -1 and 1 are the outer edges of the first and last pixels, or their centres.
enum class Extremes : bool { edges, centres };

/// The points [N, H, W, 2] to which maps theta [N, 2, 3] take the pixels of an image of `size`
/// {H, W}. For a volume, theta is [N, 3, 4].
Tensor affine_grid(const Tensor& theta, const Shape& size, Extremes extremes = Extremes::edges);

struct SampleOptions {
  enum class Filter : uint8_t { nearest, linear, cubic };
  enum class Outside : uint8_t { zeros, border, reflection };

  Filter filter = Filter::linear;
  Outside outside = Outside::zeros;
  Extremes extremes = Extremes::edges;
};

/// Reads x [N, C, H, W] at the points of grid [N, ..., 2], giving [N, C, ...], and likewise for any
/// number of spatial axes. A point may be anywhere: one that is NaN reads 0.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const SampleOptions& options = {});

}  // namespace tutti
#pragma GCC visibility pop
