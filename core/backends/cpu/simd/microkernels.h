#pragma once

// The GEMM microkernels, compiled for each instruction set.

#include <span>

#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {

/// Memory would idle during a GEMM, and the FMA units during packing. So each step of a tile
/// prefetches one cache line of what is to be packed next.
struct Lookahead {
  const float* next = nullptr;
  int64_t step = 0;       ///< Within a tile.
  int64_t tile_step = 0;  ///< From one tile's first line to the next one's.
  int64_t tiles = 0;      ///< Tiles that have yet to prefetch.
};

/// How tiles of so many steps prefetch contiguous floats.
inline Lookahead lookahead_along(const float* first, int64_t count, int64_t steps) {
  const int64_t span = steps * kLineFloats;
  return {first, kLineFloats, span, (count + span - 1) / span};
}

struct Microkernels {
  static constexpr int64_t kStripRows = 12;  ///< A multiple of the rows of every tile.
  static constexpr int64_t kStripGap = 4;    ///< Keeps strips out of each other's cache sets.

  int64_t lanes;  ///< Floats in a vector.
  int64_t width;  ///< Columns in a panel: those of c that are in registers at a time.

  /// Multiplies operands without packing them, so b should fit the second-level cache. Its panels
  /// are `panel_stride` apart, and their rows are contiguous and readable up to a whole vector.
  void (*multiply)(const Gemm& gemm, int64_t panel_stride, std::span<Lookahead> ahead);
  /// Copies a matrix whose rows are contiguous into panels [rows, width].
  void (*pack)(Matrix from, int64_t rows, int64_t columns, float* panels);
  /// The same into strips [rows + kStripGap, kStripRows], for a left operand that is stored
  /// transposed.
  void (*pack_strips)(Matrix from, int64_t rows, int64_t columns, float* strips);
  /// `cpu::transpose`, for at least `lanes` rows and columns.
  void (*transpose)(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                    int64_t rows, int64_t columns);
  /// Does so many operations on registers alone, to measure the peak FLOP/s.
  float (*spin)(int64_t flops);
};

/// The microkernels for this CPU's instruction set.
Microkernels microkernels();

}  // namespace tutti::cpu
