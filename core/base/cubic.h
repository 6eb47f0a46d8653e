#pragma once

// The weights of bicubic interpolation, for `grid_sample` and for ONNX Resize.

namespace tutti {

/// The kernel of cubic convolution, for a number or a tensor of distances up to 1, and from 1 to 2.
template <typename T>
T near_cubic(const T& distance, double a) {
  return (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
}
template <typename T>
T far_cubic(const T& distance, double a) {
  return ((((distance - 5) * distance + 8) * distance) - 4) * a;
}

}  // namespace tutti
