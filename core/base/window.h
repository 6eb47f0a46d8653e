#pragma once

// The geometry of a convolution or a pool: kernel size, stride, dilation and padding.

#include "core/base/shape.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

/// How a window slides over the spatial axes. Each member has one entry for each of them.
struct Window {
  Shape size;
  Shape stride;
  Shape dilation;
  Shape pad_before;
  Shape pad_after;

  bool operator==(const Window&) const = default;
};

/// The sizes after [N, C].
Shape spatial_shape(const Shape& shape);

/// The output size (the window's number of *places*) along each spatial axis; 0 where it does not
/// fit.
Shape window_places(const Window& window, const Shape& spatial);

/// A table [places, window size] of the row-major spatial position that each element of the window
/// covers at each place, or -1 in the padding.
std::vector<int32_t> window_taps(const Window& window, const Shape& spatial);

}  // namespace tutti
#pragma GCC visibility pop
