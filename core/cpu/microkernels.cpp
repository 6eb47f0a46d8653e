#include "core/cpu/microkernels.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

// A tile of c takes three quarters of the registers, of which AVX-512 and NEON have 32.
constexpr int64_t kLanes = hn::MaxLanes(Tag());
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kWidth = kTileVectors * kLanes;
constexpr int64_t kLine = 16;

/// A part of a product whose sums all stay in registers.
struct Tile {
  const float* a;
  const float* b;
  float* c;
  int64_t c_stride;
  const float* start;  ///< What the sums begin with, if not zeros.
  int64_t start_stride;
};

template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Product& product, const Tile& tile) {
  std::array<Floats, kRows * kVectors> sums;
  sums.fill(hn::Zero(Tag()));
  // What the sums start from is fetched now and added last, so that nothing waits for it.
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kVectors * kLanes; j += kLine)
      __builtin_prefetch(tile.c + (i * tile.c_stride) + j, 1);
  }
  const float* a = tile.a;
  const float* b = tile.b;
  const int64_t row_stride = product.a.row_stride;
  const int64_t a_step = product.a.column_stride;
  const int64_t b_step = product.b.row_stride;
#pragma GCC unroll 2
  for (int64_t left = product.depth; left > 0; --left, a += a_step, b += b_step) {
    std::array<Floats, kVectors> row;
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) row[j] = hn::LoadU(Tag(), b + (j * kLanes));
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Floats factor = hn::Set(Tag(), a[i * row_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        sums[(i * kVectors) + j] = hn::MulAdd(factor, row[j], sums[(i * kVectors) + j]);
    }
  }
  if (tile.start != nullptr) {
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kVectors; ++n) {
      sums[n] += hn::LoadU(
          Tag(), tile.start + (n / kVectors * tile.start_stride) + (n % kVectors * kLanes));
    }
  }
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n)
    hn::StoreU(sums[n], Tag(), tile.c + (n / kVectors * tile.c_stride) + (n % kVectors * kLanes));
}

/// The last columns, which are fewer than a panel, go by way of a whole tile on the stack.
template <int kRows, int kVectors = kTileVectors>
HWY_NOINLINE void multiply_edge(const Product& product, const Tile& tile, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return multiply_edge<kRows, kVectors - 1>(product, tile, columns);
  }
  std::array<float, kRows * kWidth> room;
  const bool is_ragged = columns % kLanes != 0;
  multiply_tile<kRows, kVectors>(product,
                                 is_ragged ? Tile{tile.a, tile.b, room.data(), kWidth} : tile);
  for (int64_t i = 0; is_ragged && i < kRows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const float start = tile.start != nullptr ? tile.start[(i * tile.start_stride) + j] : 0;
      tile.c[(i * tile.c_stride) + j] = room[(i * kWidth) + j] + start;
    }
  }
}

/// Some rows of a stay in the first-level cache while all of b passes.
template <int kRows>
HWY_NOINLINE void multiply_rows(const Product& product, int64_t panel_stride, int64_t row) {
  Tile tile{product.a.from(row, 0).data, product.b.data, product.c + (row * product.c_stride),
            product.c_stride};
  tile.start = product.adds ? tile.c : product.bias;
  tile.start_stride = product.adds ? product.c_stride : 0;
  // Each panel fetches a share of the next rows.
  const bool fetches = product.a.column_stride == 1;
  const float* next = product.a.from(row + kRows, 0).data;
  const int64_t share = (product.depth * kWidth / product.columns) + 1;
  int64_t fetched = 0;
  int64_t column = 0;
  for (; column + kWidth <= product.columns; column += kWidth) {
    for (const int64_t end = fetches ? std::min(fetched + share, product.depth) : 0; fetched < end;
         fetched += kLine) {
      for (int i = 0; i < kRows; ++i)
        __builtin_prefetch(next + (i * product.a.row_stride) + fetched, 0, 2);
    }
    multiply_tile<kRows, kTileVectors>(product, tile);
    tile.b += panel_stride;
    tile.c += kWidth;
    if (tile.start != nullptr) tile.start += kWidth;
  }
  if (column < product.columns) multiply_edge<kRows>(product, tile, product.columns - column);
}

void multiply_in_place(const Product& product, int64_t panel_stride) {
  constexpr std::array kByRows{multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                               multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  for (int64_t row = 0; row < product.rows;) {
    // Under four rows cannot hide the latency of a multiply-add, so the last two tiles share.
    const int64_t left = product.rows - row;
    const int64_t rows = left <= kTileRows ? left : left < 2 * kTileRows ? left / 2 : kTileRows;
    kByRows[rows - 1](product, panel_stride, row);
    row += rows;
  }
}

void pack_panels(Matrix from, int64_t rows, int64_t columns, float* panels) {
  const int64_t whole = columns / kWidth * kWidth;
  // A few rows at a time, so that both sides are read and written in runs.
  constexpr int64_t kRun = 4;
  for (int64_t first = 0; first < rows; first += kRun) {
    const int64_t end = std::min(first + kRun, rows);
    for (int64_t column = 0; column < whole; column += kWidth) {
      for (int64_t row = first; row < end; ++row) {
        const float* source = from.data + (row * from.row_stride) + column;
        float* target = panels + (column * rows) + (row * kWidth);
        for (int64_t j = 0; j < kWidth; j += kLine)
          __builtin_prefetch(source + (2 * kRun * from.row_stride) + j, 0, 2);
        for (int64_t j = 0; j < kWidth; j += kLanes)
          hn::StoreU(hn::LoadU(Tag(), source + j), Tag(), target + j);
      }
    }
  }
  for (int64_t row = 0; whole < columns && row < rows; ++row) {
    const float* source = from.data + (row * from.row_stride) + whole;
    float* target = panels + (whole * rows) + (row * kWidth);
    for (int64_t j = 0; j < kWidth; ++j) target[j] = j < columns - whole ? source[j] : 0;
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
  return {kLanes, kWidth, multiply_in_place, pack_panels, spin_registers};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_microkernels);

Microkernels microkernels() { return HWY_DYNAMIC_DISPATCH(find_microkernels)(); }

}  // namespace tutti::cpu
#endif
