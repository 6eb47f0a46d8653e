// The GEMM's register tile. Its `Product` says how a word of each operand adds to a sum: they are
// floats, or pairs of 16-bit numbers. If `Product::kIsScaled`, the sums are integers, and each row
// of a and column of b has one more word, with its scale.

// Highway includes this file once for each instruction set.
#if defined(TUTTI_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_TILE_INL_H
#undef TUTTI_TILE_INL_H
#else
#define TUTTI_TILE_INL_H
#endif

#include <utility>

#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

// A tile of c takes three quarters of the registers, of which AVX-512 and NEON have 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kWidth = kTileVectors * kLanes;

constexpr int kTallRows = Microkernels::kStripRows;
constexpr int64_t kMostPause = 24;
constexpr int64_t kShortDepth = 64;

/// A tile of a GEMM whose accumulators all stay in registers.
struct RegisterTile {
  const float* a;
  const float* b;
  float* c;
  const float* start;  ///< What the sums begin with, if not zeros.
  int64_t start_stride;
  int64_t last_lanes;  ///< How many columns its last vector has.
};

/// The cache lines that the next tile is to prefetch.
HWY_INLINE Lookahead take_turn(std::span<Lookahead> ahead, Lookahead otherwise) {
  for (Lookahead& lines : ahead) {
    if (lines.tiles == 0) continue;
    --lines.tiles;
    return {std::exchange(lines.next, lines.next + lines.tile_step), lines.step};
  }
  return otherwise;
}

template <typename Product, int kRows, int kVectors, bool kIsRagged>
HWY_NOINLINE void multiply_tile(const Gemm& gemm, const RegisterTile& tile,
                                std::span<Lookahead> ahead) {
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
          sums[(i * kVectors) + j] = Product::add(factor, row[j], sums[(i * kVectors) + j]);
      }
#pragma GCC unroll 4
      for (const float*& rows : a) {
        rows += a_step;
        asm("" : "+r"(rows));
      }
    }
  }
  if constexpr (Product::kIsScaled) {
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kVectors; ++n) {
      const int i = n / kVectors;
      sums[n] = hn::ConvertTo(Tag(), hn::BitCast(IntTag(), sums[n])) *
                splat(a[i / 3][i % 3 * row_stride]) * hn::LoadU(Tag(), b + (n % kVectors * kLanes));
    }
  }
  const int64_t c_stride = gemm.c_stride;
  const RegisterTile own = tile;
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

using TileKernel = void (*)(const Gemm& gemm, const RegisterTile& tile, std::span<Lookahead> ahead);

template <typename Product, bool kIsRagged, int kVectors = kTileVectors>
TileKernel tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_kernel<Product, kIsRagged, kVectors - 1>(rows, vectors);
  }
  if constexpr (2 * kVectors <= kTileVectors) {
    if (rows == kTallRows) return multiply_tile<Product, kTallRows, kVectors, kIsRagged>;
  }
  static constexpr std::array kByRows{multiply_tile<Product, 1, kVectors, kIsRagged>,
                                      multiply_tile<Product, 2, kVectors, kIsRagged>,
                                      multiply_tile<Product, 3, kVectors, kIsRagged>,
                                      multiply_tile<Product, 4, kVectors, kIsRagged>,
                                      multiply_tile<Product, 5, kVectors, kIsRagged>,
                                      multiply_tile<Product, 6, kVectors, kIsRagged>};
  return kByRows[rows - 1];
}

/// Some rows of a stay in the first-level cache while the panels from `column` to `end` pass.
template <typename Product>
HWY_INLINE void multiply_rows(const Gemm& gemm, int64_t panel_stride, int64_t row, int64_t rows,
                              int64_t column, int64_t end, std::span<Lookahead> ahead) {
  RegisterTile tile{gemm.a.from(row, 0).data, gemm.b.data + (column / kWidth * panel_stride),
                    gemm.c + (row * gemm.c_stride) + column};
  const Matrix start = gemm.adds ? Matrix{gemm.c, gemm.c_stride} : gemm.addend;
  tile.start = start.data != nullptr ? start.from(row, column).data : nullptr;
  tile.start_stride = start.row_stride;
  for (; column < end; column += kWidth) {
    const int64_t columns = std::min(kWidth, end - column);
    const int64_t vectors = (columns + kLanes - 1) / kLanes;
    tile.last_lanes = columns - ((vectors - 1) * kLanes);
    (tile.last_lanes < kLanes ? tile_kernel<Product, true>(rows, vectors)
                              : tile_kernel<Product, false>(rows, vectors))(gemm, tile, ahead);
    tile.b += panel_stride;
    tile.c += kWidth;
    if (tile.start != nullptr) tile.start += kWidth;
  }
}

template <typename Product>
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
        multiply_rows<Product>(gemm, panel_stride, half, kTileRows, 0, wide, ahead);
      multiply_rows<Product>(gemm, panel_stride, row, kTallRows, wide, gemm.columns, ahead);
      row += kTallRows;
    } else {
      const int64_t rows = left <= kTileRows ? left : left / 2;
      multiply_rows<Product>(gemm, panel_stride, row, rows, 0, gemm.columns, ahead);
      row += rows;
    }
  }
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
