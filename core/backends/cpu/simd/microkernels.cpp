#include "core/backends/cpu/simd/microkernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "core/backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

struct FloatProduct {
  static constexpr bool kIsScaled = false;
  static HWY_INLINE Floats add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};

void pack_panels(Matrix from, int64_t rows, int64_t columns, float* panels) {
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row, from.data += from.row_stride, panels += kWidth) {
    const auto place = [&](int64_t j) {
      return panels + (j / kWidth * kWidth * rows) + (j % kWidth);
    };
    for (int64_t j = 0; j < whole; j += kLanes)
      hn::StoreU(hn::LoadU(Tag(), from.data + j), Tag(), place(j));
    if (whole < columns)
      hn::StoreU(load_first(from.data + whole, columns - whole), Tag(), place(whole));
  }
}

void pack_strips(Matrix from, int64_t rows, int64_t columns, float* strips) {
  const int64_t whole = columns / kTallRows * kTallRows;
  for (int64_t row = 0; row < rows; ++row, from.data += from.row_stride, strips += kTallRows) {
    for (int64_t j = 0; j < whole; j += kTallRows)
      std::memcpy(strips + (j * (rows + Microkernels::kStripGap)), from.data + j,
                  kTallRows * sizeof(float));
    for (int64_t j = whole; j < columns; ++j)
      strips[(whole * (rows + Microkernels::kStripGap)) + j - whole] = from.data[j];
  }
}

/// Each round sorts the elements by one more bit of their column.
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to,
                                 int64_t to_stride) {
  std::array<Floats, kLanes> rows;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(Tag(), from + (i * from_stride));
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t bit = 1; bit < kLanes; bit *= 2) {
    const std::array<Floats, kLanes> before = rows;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      rows[i] = hn::ConcatEven(Tag(), before[(2 * i) + 1], before[2 * i]);
      rows[i + (kLanes / 2)] = hn::ConcatOdd(Tag(), before[(2 * i) + 1], before[2 * i]);
    }
  }
#endif
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) hn::StoreU(rows[i], Tag(), to + (i * to_stride));
}

// The last square of each side may overlap the one before it.
void transpose_squares(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                       int64_t rows, int64_t columns) {
  for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
    const int64_t i = std::min(next_row, rows - kLanes);
    for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
      const int64_t j = std::min(next_column, columns - kLanes);
      for (int64_t ahead = kLanes; ahead < 2 * kLanes; ++ahead)
        __builtin_prefetch(from + ((i + ahead) * from_stride) + j, 0, 2);
      transpose_square(from + (i * from_stride) + j, from_stride, to + (j * to_stride) + i,
                       to_stride);
    }
  }
}

float spin_registers(int64_t flops) {
  constexpr int kSums = kTileRows * kTileVectors;
  std::array<Floats, kSums> sums;
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(Tag(), static_cast<float>(i + flops));
  const Floats half = hn::Set(Tag(), 0.5F);
  for (; flops > 0; flops -= 2 * kSums * kLanes) {
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) sums[i] = hn::MulAdd(sums[i], half, half);
  }
#pragma GCC unroll 24
  for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
  return hn::GetLane(sums[0]);
}

}  // namespace

Microkernels find_microkernels() {
  return {kLanes,        kWidth,      multiply_in_place<FloatProduct>,
          pack_panels,   pack_strips, transpose_squares,
          spin_registers};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_microkernels);

Microkernels microkernels() { return HWY_DYNAMIC_DISPATCH(find_microkernels)(); }

}  // namespace tutti::cpu
#endif
