// A block of b is packed into panels that stay in the second-level cache, and a is read in place, a
// few rows at a time. So c is written row by row, and a tall matmul streams through memory.

#include "core/backends/cpu/simd/gemm.h"

#include <algorithm>
#include <array>

#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/shape.h"

namespace tutti::cpu {
namespace {

constexpr int64_t kPanelFloats = 64 * 1024;
constexpr int64_t kMostDepth = 320;
/// If a is stored transposed, this many of its rows at a time are packed into strips.
constexpr int64_t kCopiedRows = 16 * Microkernels::kStripRows;
constexpr int64_t kBlockScratch =
    kPanelFloats + (kCopiedRows * (kMostDepth + Microkernels::kStripGap));
/// For the transpose of a result.
constexpr int64_t kTurnedFloats = kGemmScratch - kBlockScratch;

/// The size of the fewest equal blocks of at most `most`, as a multiple of `unit`.
int64_t block_size(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
}

void pack(const Microkernels& kernels, const Gemm& block, float* panels) {
  if (block.b.column_stride == 1) {
    kernels.pack(block.b, block.depth, block.columns, panels);
    return;
  }
  for (int64_t column = 0; column < block.columns; column += kernels.width) {
    const int64_t columns = std::min(kernels.width, block.columns - column);
    float* panel = panels + (column * block.depth);
    if (columns % kernels.lanes != 0) std::fill_n(panel, block.depth * kernels.width, 0.0F);
    transpose(block.b.from(0, column).data, block.b.column_stride, panel, kernels.width, columns,
              block.depth);
  }
}

Gemm rows_of(Gemm gemm, int64_t begin, int64_t end) {
  gemm.a = gemm.a.from(begin, 0);
  gemm.c += begin * gemm.c_stride;
  gemm.rows = std::min(end, gemm.rows) - begin;
  return gemm;
}

Gemm columns_of(Gemm gemm, int64_t begin, int64_t end) {
  gemm.b = gemm.b.from(0, begin);
  gemm.c += begin;
  if (gemm.bias != nullptr) gemm.bias += begin;
  gemm.columns = std::min(end, gemm.columns) - begin;
  return gemm;
}

/// Whether it adds to the sums of the earlier terms.
Gemm terms_of(Gemm gemm, int64_t begin, int64_t end) {
  gemm.a = gemm.a.from(0, begin);
  gemm.b = gemm.b.from(begin, 0);
  gemm.depth = std::min(end, gemm.depth) - begin;
  gemm.adds |= begin > 0;
  return gemm;
}

/// How tiles of so many steps prefetch a matrix.
Lookahead lookahead_over(Matrix matrix, int64_t rows, int64_t columns, int64_t steps) {
  if (rows <= 0 || columns <= 0) return {};
  if (matrix.column_stride != 1) return lookahead_over(matrix.transposed(), columns, rows, steps);
  if (matrix.row_stride > columns)
    return {matrix.data, matrix.row_stride, kLineFloats, ceil_div(columns, kLineFloats)};
  return {matrix.data, kLineFloats, steps * kLineFloats,
          ceil_div(rows * columns, steps * kLineFloats)};
}

/// `next` is the block after this one.
void multiply_block(const Microkernels& kernels, Gemm block, const Gemm& next, float* scratch) {
  // A narrow b is as good as packed, and for very few rows a copy would cost more than it saves.
  constexpr int64_t kFewRows = 6;
  const bool is_usable = block.b.column_stride == 1 && block.columns % kernels.lanes == 0;
  int64_t panel_stride = kernels.width;
  if (!is_usable || (block.b.row_stride > 2 * kernels.width && block.rows > kFewRows)) {
    pack(kernels, block, scratch);
    block.b = {scratch, kernels.width};
    panel_stride = block.depth * kernels.width;
  }
  std::array ahead{Lookahead{}, lookahead_over(next.b, next.depth, next.columns, block.depth)};
  if (block.a.column_stride == 1) {
    kernels.multiply(block, panel_stride, ahead);
    return;
  }
  for (int64_t row = 0; row < block.rows; row += kCopiedRows) {
    const Gemm part = rows_of(block, row, row + kCopiedRows);
    const int64_t next_row = row + kCopiedRows < block.rows ? row + kCopiedRows : 0;
    const Gemm later = rows_of(next_row > 0 ? block : next, next_row, next_row + kCopiedRows);
    ahead[0] = lookahead_over(later.a, later.rows, later.depth, block.depth);
    // Columns that are a high power of two apart would crowd into a few sets of the caches.
    constexpr int64_t kCrowdingStride = 128;
    if (block.a.column_stride % kCrowdingStride != 0 || block.columns <= 2 * kernels.width) {
      kernels.multiply(part, panel_stride, ahead);
      continue;
    }
    constexpr int64_t kStripRows = Microkernels::kStripRows;
    float* strips = scratch + kPanelFloats;
    kernels.pack_strips(part.a.transposed(), part.depth, part.rows, strips);
    for (int64_t first = 0; first < part.rows; first += kStripRows) {
      Gemm strip = rows_of(part, first, first + kStripRows);
      strip.a = {strips + (first * (part.depth + Microkernels::kStripGap)), 1, kStripRows};
      kernels.multiply(strip, panel_stride, ahead);
    }
  }
}

void multiply_blocks(const Microkernels& kernels, const Gemm& gemm, float* scratch) {
  const int64_t depth = block_size(gemm.depth, kMostDepth, 4);
  const int64_t columns = block_size(gemm.columns, kPanelFloats / depth, kernels.width);
  const int64_t layers = ceil_div(gemm.depth, depth);
  const int64_t count = layers * ceil_div(gemm.columns, columns);
  const auto block = [&](int64_t i) {
    if (i == count) return Gemm{};
    const int64_t column = i / layers * columns;
    const int64_t k = i % layers * depth;
    return terms_of(columns_of(gemm, column, column + columns), k, k + depth);
  };
  for (int64_t i = 0; i < count; ++i) multiply_block(kernels, block(i), block(i + 1), scratch);
}

/// c^T = b^T a^T. With few rows, that transposes a and c instead of a large transposed b.
void multiply_turned(const Microkernels& kernels, const Gemm& gemm, float* scratch) {
  float* turned = scratch + kBlockScratch;
  const int64_t columns = block_size(gemm.columns, kTurnedFloats / gemm.rows, 1);
  for (int64_t column = 0; column < gemm.columns; column += columns) {
    const Gemm part = columns_of(gemm, column, column + columns);
    multiply_blocks(kernels,
                    {part.b.transposed(), part.a.transposed(), turned, part.rows, part.columns,
                     part.rows, part.depth},
                    scratch);
    transpose(turned, part.rows, part.c, part.c_stride, part.columns, part.rows);
    for (int64_t row = 0; part.bias != nullptr && row < part.rows; ++row)
      add_up(part.c + (row * part.c_stride), part.bias, 1, 0, part.columns);
  }
}

using Quad = float __attribute__((vector_size(16), aligned(4), may_alias));

void transpose_quad(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const auto row = [&](int i) { return *reinterpret_cast<const Quad*>(from + (i * from_stride)); };
  const auto column = [&](int i) { return reinterpret_cast<Quad*>(to + (i * to_stride)); };
  const Quad low01 = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Quad high01 = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Quad low23 = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Quad high23 = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  *column(0) = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
  *column(1) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
  *column(2) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
  *column(3) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

}  // namespace

void multiply(const Gemm& gemm, float* scratch) {
  if (gemm.rows <= 0 || gemm.columns <= 0) return;
  const Microkernels kernels = microkernels();
  const bool turns_less = 2 * gemm.rows * (gemm.depth + gemm.columns) < gemm.depth * gemm.columns;
  if (gemm.b.column_stride != 1 && !gemm.adds && turns_less && gemm.rows >= kernels.lanes &&
      gemm.rows <= 256) {
    multiply_turned(kernels, gemm, scratch);
  } else {
    multiply_blocks(kernels, gemm, scratch);
  }
}

ParallelGemm::ParallelGemm(int64_t rows, int64_t columns, int64_t depth)
    : parts_(threads_for(rows * columns * ceil_div(depth, 16))), result_floats_(rows * columns) {
  // Each thread reads all of the operand that is not split, so split the longest side.
  if (depth > 8 * parts_ * std::max(rows, columns)) {
    cut_ = Cut::depth;
  } else {
    cut_ = rows > columns ? Cut::rows : Cut::columns;
  }
}

int64_t ParallelGemm::workspace_floats() const {
  return (parts_ * kGemmScratch) + (cut_ == Cut::depth ? (parts_ - 1) * result_floats_ : 0);
}

void ParallelGemm::operator()(const Gemm& gemm, float* workspace) const {
  float* partial_sums = workspace + (parts_ * kGemmScratch);
  const int64_t width = microkernels().width;
  const int64_t count = cut_ == Cut::rows      ? gemm.rows
                        : cut_ == Cut::columns ? ceil_div(gemm.columns, width)
                                               : gemm.depth;
  parallel_for(parts_, count, [&](int64_t begin, int64_t end, int part) {
    Gemm own = cut_ == Cut::rows      ? rows_of(gemm, begin, end)
               : cut_ == Cut::columns ? columns_of(gemm, begin * width, end * width)
                                      : terms_of(gemm, begin, end);
    if (cut_ == Cut::depth && part > 0) {
      own = {own.a,       own.b,    partial_sums + ((part - 1) * result_floats_),
             own.columns, own.rows, own.columns,
             own.depth};
    }
    multiply(own, workspace + (part * kGemmScratch));
  });
  for (int64_t row = 0; cut_ == Cut::depth && parts_ > 1 && row < gemm.rows; ++row) {
    add_up(gemm.c + (row * gemm.c_stride), partial_sums + (row * gemm.columns), parts_ - 1,
           result_floats_, gemm.columns);
  }
}

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  if (rows < 4 || columns < 4) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[(j * to_stride) + i] = from[(i * from_stride) + j];
    }
    return;
  }
  // The last quad of each side may overlap the one before it.
  constexpr int64_t kAhead = 8;
  for (int64_t next_row = 0; next_row < rows; next_row += 4) {
    const int64_t i = std::min(next_row, rows - 4);
    const float* source = from + (i * from_stride);
    for (int64_t next_column = 0; next_column < columns; next_column += 4) {
      const int64_t j = std::min(next_column, columns - 4);
      __builtin_prefetch(source + ((kAhead + (next_column / 4 % 4)) * from_stride) + j, 0, 2);
      transpose_quad(source + j, from_stride, to + (j * to_stride) + i, to_stride);
    }
  }
}

void add_up(float* sum, const float* first, int64_t terms, int64_t stride, int64_t count) {
  const simd::AddRows add = simd::add_rows();
  for (int64_t term = 0; term < terms; ++term) add(sum, sum, first + (term * stride), count);
}

}  // namespace tutti::cpu
