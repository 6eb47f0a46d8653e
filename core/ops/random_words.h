#pragma once

// How Philox words become uniform numbers, and dropout's masks.

#include <algorithm>
#include <cmath>

#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"

namespace tutti {

/// Multiples of 2^-24 in [0, 1), as float32.
inline Tensor unit_uniform(const Tensor& words) {
  // A word rounds to its nearest float, which for the very largest is 2^32.
  return minimum(floor(cast(words, DType::float32) * 0x1p-8), 0x1p24 - 1) * 0x1p-24;
}

/// The same, for a kernel.
inline float unit_uniform(uint32_t word) {
  return std::min(std::floor(static_cast<float>(word) * 0x1p-8F), 0x1p24F - 1) * 0x1p-24F;
}

/// What dropout multiplies the elements by that it keeps.
inline double dropout_gain(double probability) {
  return probability < 1 ? 1 / (1 - probability) : 0;
}

/// Dropout, with a word for each element of x.
inline Tensor dropped_by(const Tensor& words, const Tensor& x, double probability) {
  return where(unit_uniform(reshape(words, x.shape())) >= probability,
               x * dropout_gain(probability), 0);
}

}  // namespace tutti
