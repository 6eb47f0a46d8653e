#pragma once

// Inner loops, compiled for each instruction set and chosen once for the processor at hand.

#include "core/scalar_op.h"

namespace tutti::cpu::simd {

FloatLoop map_loop(ScalarOp op);

/// Converts `count` elements, `stride` apart, to consecutive floats.
using LoadRow = void (*)(float* to, const std::byte* from, int64_t stride, int64_t count);
/// The reverse, to float32, a 16-bit float, uint8 or bool.
using StoreRow = void (*)(std::byte* to, int64_t stride, const float* from, int64_t count);
LoadRow load_row(DType dtype);
StoreRow store_row(DType dtype);

struct Folds {
  /// Joins each row of a matrix into that row's total.
  void (*into_rows)(double* totals, const float* matrix, int64_t rows, int64_t columns);
  /// Joins each column of a matrix into that column's total.
  void (*into_columns)(double* totals, const float* matrix, int64_t rows, int64_t columns);
};
Folds folds(Reduction reduction);

}  // namespace tutti::cpu::simd
