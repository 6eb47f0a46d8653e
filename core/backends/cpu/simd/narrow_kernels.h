#pragma once

// GEMM microkernels that multiply 16-bit operands, twice as many to an instruction as floats. They
// are rounded as they are packed, two neighbours along the depth to a *word*. A *line* is a row of
// a or a column of b.

#include <optional>

#include "core/backends/cpu/simd/microkernels.h"

namespace tutti::cpu {

enum class NarrowFormat : uint8_t {
  bfloat16,
  /// Integers of over 12 bits, and a scale for the line. One infinity or NaN makes the scale NaN.
  scaled_int16,
};

struct NarrowKernels {
  /// How many words a line of that depth takes.
  int64_t words(int64_t depth) const {
    return ((depth + 1) / 2) + (format == NarrowFormat::scaled_int16 ? 1 : 0);
  }

  NarrowFormat format;
  int64_t most_depth;  ///< Of a line.
  /// As `Microkernels::multiply`, with the depth in pairs.
  void (*multiply)(const Gemm& gemm, int64_t panel_stride, std::span<Lookahead> ahead);
  /// For lines that are the rows of `from`. Each gets `stride` words, which has room for a vector
  /// more than it needs.
  void (*pack_rows)(Matrix from, int64_t lines, int64_t depth, float* to, int64_t stride);
  /// For lines that are its columns, into panels [words, width].
  void (*pack_columns)(Matrix from, int64_t lines, int64_t depth, float* panels, int64_t width);
};

/// Those that are fastest on this CPU, unless none is faster than float32.
std::optional<NarrowKernels> narrow_kernels();

/// Makes a CPU that has both formats use the integers, as others do.
void prefer_integers_for_test(bool prefers);

}  // namespace tutti::cpu
