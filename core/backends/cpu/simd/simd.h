#pragma once

// Inner loops, compiled for each instruction set and chosen once for this CPU.

#include "core/base/scalar_op.h"

namespace tutti::cpu::simd {

/// The sums may alias either row.
using AddRows = void (*)(float* sums, const float* a, const float* b, int64_t count);
AddRows add_rows();

/// Converts `count` elements, `stride` apart, to consecutive floats.
using LoadRow = void (*)(float* to, const std::byte* from, int64_t stride, int64_t count);
/// The reverse, to float32, a 16-bit float, uint8 or bool.
using StoreRow = void (*)(std::byte* to, int64_t stride, const float* from, int64_t count);
LoadRow load_row(DType dtype);
StoreRow store_row(DType dtype);
/// Rounds floats to one of those smaller types: a downcast and then an upcast.
FloatLoop rounding(DType dtype);

struct Folds {
  /// Reduces each row of a matrix into that row's total. The rows are `pitch` apart.
  void (*into_rows)(double* totals, const float* matrix, int64_t rows, int64_t columns,
                    int64_t pitch);
  /// Reduces each column of a matrix into that column's total.
  void (*into_columns)(double* totals, const float* matrix, int64_t rows, int64_t columns);
  double (*join)(double a, double b);
};
Folds folds(Reduction reduction);

/// No vector is longer than this many floats.
inline constexpr int64_t kRowMultiple = 64;

/// Attention's row kernels. Rows of scores have room up to the next `kRowMultiple`.
struct ScoreRows {
  /// The greatest of the first `count` scores. It may pass over a NaN.
  float (*peak)(const float* scores, int64_t count);
  /// Turns the first `count` scores into exp(score - shift), and the rest of `size` into zeros.
  /// Returns their sum.
  float (*exponentiate)(float* scores, int64_t count, int64_t size, float shift);
  /// For rows without such room.
  float (*dot)(const float* a, const float* b, int64_t count);
  void (*scale)(float* row, int64_t count, float factor);
  /// Softmax's backward pass: each gradient becomes (gradient - expected) * probability * factor.
  void (*differentiate)(float* gradients, const float* probabilities, int64_t count, float expected,
                        float factor);
};
ScoreRows score_rows();

}  // namespace tutti::cpu::simd
