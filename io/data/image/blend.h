#pragma once

// The inner loops of scaling, compiled for each kind of processor.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/dtype.h"

namespace tutti {

/// For each pixel along an axis, the weights of a run of the source's. Padding has only zeros.
struct Taps {
  int64_t sources = 0;
  int64_t count = 0;  ///< In each run.
  std::vector<int64_t> firsts;
  std::vector<float> weights;
};

/// Scales one plane of uint8 or float32 with 1 to 4 channels, whose rows are `stride` elements
/// apart.
void blend(const std::byte* in, DType dtype, int64_t stride, int64_t channels, const Taps& down,
           const Taps& across, std::byte* out);

}  // namespace tutti
