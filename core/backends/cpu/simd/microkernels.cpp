#include "core/backends/cpu/simd/microkernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/backends/cpu/simd/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/microkernels.cpp"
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

constexpr int kTallRows = Microkernels::kStripRows;
constexpr int64_t kMostPause = 24;
constexpr int64_t kShortDepth = 64;

/// A tile of a GEMM whose accumulators all stay in registers.
struct Tile {
  const float* a;
  const float* b;
  float* c;
  const float* start;  ///< What the sums begin with, if not zeros.
  int64_t start_stride;
  int64_t last_lanes;  ///< How many columns its last vector has.
};

HWY_INLINE Floats load_first(const float* from, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> room{};
  std::copy_n(from, count, room.data());
  return hn::LoadU(Tag(), room.data());
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#endif
}

HWY_INLINE void store_first(Floats x, float* to, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> room;
  hn::StoreU(x, Tag(), room.data());
  std::copy_n(room.data(), count, to);
#else
  hn::BlendedStore(x, hn::FirstN(Tag(), count), Tag(), to);
#endif
}

/// The cache lines that the next tile is to prefetch.
HWY_INLINE Lookahead take_turn(std::span<Lookahead> ahead, Lookahead otherwise) {
  for (Lookahead& lines : ahead) {
    if (lines.tiles == 0) continue;
    --lines.tiles;
    return {std::exchange(lines.next, lines.next + lines.tile_step), lines.step};
  }
  return otherwise;
}

template <int kRows, int kVectors, bool kIsRagged>
HWY_NOINLINE void multiply_tile(const Gemm& gemm, const Tile& tile, std::span<Lookahead> ahead) {
  std::array<Floats, kRows * kVectors> sums;
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) sums[n] = hn::Zero(Tag());
  const int64_t row_stride = gemm.a.row_stride;
  const int64_t a_step = gemm.a.column_stride;
  const int64_t b_step = gemm.b.row_stride;
  // Three rows share a pointer, or a tall tile would need more registers than there are.
  std::array<const float*, (kRows + 2) / 3> a;
  for (size_t i = 0; i < a.size(); ++i) a[i] = tile.a + (3 * i * row_stride);
  const float* b = tile.b;
  const bool is_dense = row_stride == gemm.depth;
  Lookahead lines = take_turn(
      ahead, {tile.a + (is_dense ? 2 * kTallRows * row_stride : 0), is_dense ? kRows : 0});
  // The rows of c are prefetched a few steps apart, since all at once would stall.
  const int64_t pause = std::min<int64_t>(gemm.depth / kRows, kMostPause);
  // A short tile is over before they would arrive, so it prefetches for a later one.
  const float* c = tile.c + (gemm.depth < kShortDepth ? 2 * kTallRows * gemm.c_stride : 0);
#pragma GCC unroll 1
  for (int fetched = 0; fetched < kRows; ++fetched) {
    for (int64_t j = 0; j < kVectors * kLanes; j += kLineFloats)
      __builtin_prefetch(c + (fetched * gemm.c_stride) + j, 1);
    int64_t left = fetched + 1 < kRows ? pause : gemm.depth - (fetched * pause);
    for (; left > 0; --left, b += b_step, lines.next += lines.step) {
      __builtin_prefetch(lines.next, 0, 2);
      std::array<Floats, kVectors> row;
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) row[j] = hn::LoadU(Tag(), b + (j * kLanes));
#pragma GCC unroll 12
      for (int i = 0; i < kRows; ++i) {
        const Floats factor = hn::Set(Tag(), a[i / 3][i % 3 * row_stride]);
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j)
          sums[(i * kVectors) + j] = hn::MulAdd(factor, row[j], sums[(i * kVectors) + j]);
      }
#pragma GCC unroll 4
      for (const float*& rows : a) {
        rows += a_step;
        asm("" : "+r"(rows));
      }
    }
  }
  const int64_t c_stride = gemm.c_stride;
  const Tile own = tile;
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    if (own.start == nullptr) break;
    const float* from = own.start + (n / kVectors * own.start_stride) + (n % kVectors * kLanes);
    sums[n] += kIsRagged && n % kVectors + 1 == kVectors ? load_first(from, own.last_lanes)
                                                         : hn::LoadU(Tag(), from);
  }
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    float* to = own.c + (n / kVectors * c_stride) + (n % kVectors * kLanes);
    if (kIsRagged && n % kVectors + 1 == kVectors) {
      store_first(sums[n], to, own.last_lanes);
    } else {
      hn::StoreU(sums[n], Tag(), to);
    }
  }
}

using TileKernel = void (*)(const Gemm& gemm, const Tile& tile, std::span<Lookahead> ahead);

template <bool kIsRagged, int kVectors = kTileVectors>
TileKernel tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_kernel<kIsRagged, kVectors - 1>(rows, vectors);
  }
  if constexpr (2 * kVectors <= kTileVectors) {
    if (rows == kTallRows) return multiply_tile<kTallRows, kVectors, kIsRagged>;
  }
  static constexpr std::array kByRows{
      multiply_tile<1, kVectors, kIsRagged>, multiply_tile<2, kVectors, kIsRagged>,
      multiply_tile<3, kVectors, kIsRagged>, multiply_tile<4, kVectors, kIsRagged>,
      multiply_tile<5, kVectors, kIsRagged>, multiply_tile<6, kVectors, kIsRagged>};
  return kByRows[rows - 1];
}

/// Some rows of a stay in the first-level cache while the panels from `column` to `end` pass.
HWY_INLINE void multiply_rows(const Gemm& gemm, int64_t panel_stride, int64_t row, int64_t rows,
                              int64_t column, int64_t end, std::span<Lookahead> ahead) {
  Tile tile{gemm.a.from(row, 0).data, gemm.b.data + (column / kWidth * panel_stride),
            gemm.c + (row * gemm.c_stride) + column};
  tile.start = gemm.adds ? tile.c : gemm.bias != nullptr ? gemm.bias + column : nullptr;
  tile.start_stride = gemm.adds ? gemm.c_stride : 0;
  for (; column < end; column += kWidth) {
    const int64_t columns = std::min(kWidth, end - column);
    const int64_t vectors = (columns + kLanes - 1) / kLanes;
    tile.last_lanes = columns - ((vectors - 1) * kLanes);
    (tile.last_lanes < kLanes ? tile_kernel<true>(rows, vectors)
                              : tile_kernel<false>(rows, vectors))(gemm, tile, ahead);
    tile.b += panel_stride;
    tile.c += kWidth;
    if (tile.start != nullptr) tile.start += kWidth;
  }
}

void multiply_in_place(const Gemm& gemm, int64_t panel_stride, std::span<Lookahead> ahead) {
  // A narrow last panel has the registers for tall tiles, and needs them to keep busy.
  const int64_t rest = gemm.columns % kWidth;
  const int64_t wide = gemm.columns - (2 * rest <= kWidth ? rest : 0);
  for (int64_t row = 0; row < gemm.rows;) {
    // Fewer than four rows cannot hide the latency of a multiply-add, so the last two tiles split
    // their rows evenly.
    const int64_t left = gemm.rows - row;
    if (left >= kTallRows) {
      for (const int64_t half : {row, row + kTileRows})
        multiply_rows(gemm, panel_stride, half, kTileRows, 0, wide, ahead);
      multiply_rows(gemm, panel_stride, row, kTallRows, wide, gemm.columns, ahead);
      row += kTallRows;
    } else {
      const int64_t rows = left <= kTileRows ? left : left / 2;
      multiply_rows(gemm, panel_stride, row, rows, 0, gemm.columns, ahead);
      row += rows;
    }
  }
}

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
  return {kLanes, kWidth, multiply_in_place, pack_panels, pack_strips, spin_registers};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_microkernels);

Microkernels microkernels() { return HWY_DYNAMIC_DISPATCH(find_microkernels)(); }

}  // namespace tutti::cpu
#endif
