#pragma once

// The transforms of Winograd's F(4x4, 3x3), between squares of pixels or weights and 36 points.
// Each works on rows of channels, and those of the points have room for whole vectors.

#include <cstdint>

namespace tutti::cpu {

struct WinogradTransforms {
  static constexpr int64_t kPoints = 36;

  /// A square's rows of channels, by row-major position.
  using Square = float* const*;
  /// It prefetches the `next` square, if there is one.
  using Transform = void (*)(Square square, Square next, float* points, int64_t point_stride,
                             int64_t channels);

  Transform spread_input;     ///< B^T x B, from 6x6.
  Transform spread_weight;    ///< G w G^T, from 3x3.
  Transform spread_gradient;  ///< A dy A^T, from 4x4.
  Transform collect_output;   ///< A^T m A, into 4x4.
  Transform collect_weight;   ///< G^T m G, into 3x3.
};

/// The transforms for this CPU's instruction set.
WinogradTransforms winograd_transforms();

}  // namespace tutti::cpu
