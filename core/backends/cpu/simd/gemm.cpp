// A block of b is packed into panels that stay in the second-level cache, and a is read in place, a
// few rows at a time. So c is written row by row, and a tall matmul streams through memory.

#include "core/backends/cpu/simd/gemm.h"

#include <algorithm>
#include <array>

#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/narrow_kernels.h"
#include "core/backends/cpu/simd/panels.h"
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

/// How tiles of so many steps prefetch a matrix.
Lookahead lookahead_over(Matrix matrix, int64_t rows, int64_t columns, int64_t steps) {
  if (rows <= 0 || columns <= 0) return {};
  if (matrix.column_stride != 1) return lookahead_over(matrix.transposed(), columns, rows, steps);
  if (matrix.row_stride <= columns) return lookahead_along(matrix.data, rows * columns, steps);
  // A tile goes down a column of cache lines, or along one of a few long rows.
  const int64_t lines = ceil_div(columns, kLineFloats);
  if (rows <= Microkernels::kStripRows)
    return {matrix.data, ceil_div(columns, steps), matrix.row_stride, rows};
  return {matrix.data, matrix.row_stride, kLineFloats, lines};
}

/// `next` is the block after this one.
void multiply_block(const Microkernels& kernels, Gemm block, const Gemm& next, float* scratch) {
  // A narrow b is as good as packed, and for very few rows a copy would cost more than it saves.
  constexpr int64_t kFewRows = 6;
  const bool is_usable = block.b.column_stride == 1 && block.columns % kernels.lanes == 0;
  int64_t panel_stride = kernels.width;
  if (!is_usable || (block.b.row_stride > 2 * kernels.width && block.rows > kFewRows)) {
    pack_panels(kernels, block, scratch);
    block.b = {scratch, kernels.width};
    panel_stride = block.depth * kernels.width;
  }
  std::array ahead{Lookahead{}, lookahead_over(next.b, next.depth, next.columns, block.depth)};
  if (block.a.column_stride == 1) {
    kernels.multiply(block, panel_stride, ahead);
    return;
  }
  for (int64_t row = 0; row < block.rows; row += kCopiedRows) {
    const Gemm part = block.rows_from(row, kCopiedRows);
    const int64_t next_row = row + kCopiedRows < block.rows ? row + kCopiedRows : 0;
    const Gemm later = (next_row > 0 ? block : next).rows_from(next_row, kCopiedRows);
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
      Gemm strip = part.rows_from(first, kStripRows);
      strip.a = {strips + (first * (part.depth + Microkernels::kStripGap)), 1, kStripRows};
      kernels.multiply(strip, panel_stride, ahead);
    }
  }
}

/// Calls `visit(block, next block)`.
template <typename Visit>
void for_each_block(const Gemm& gemm, int64_t depth, int64_t columns, const Visit& visit) {
  const int64_t layers = ceil_div(gemm.depth, depth);
  const int64_t count = layers * ceil_div(gemm.columns, columns);
  const auto block = [&](int64_t i) {
    if (i == count) return Gemm{};
    const int64_t column = i / layers * columns;
    const int64_t k = i % layers * depth;
    return gemm.columns_from(column, columns).terms_from(k, depth);
  };
  for (int64_t i = 0; i < count; ++i) visit(block(i), block(i + 1));
}

void multiply_blocks(const Microkernels& kernels, const Gemm& gemm, float* scratch) {
  const int64_t depth = block_size(gemm.depth, kMostDepth, 4);
  for_each_block(
      gemm, depth, block_size(gemm.columns, kPanelFloats / depth, kernels.width),
      [&](const Gemm& block, const Gemm& next) { multiply_block(kernels, block, next, scratch); });
}

/// Both operands are packed: b into panels, and a some rows at a time into what follows those.
class NarrowGemm {
 public:
  NarrowGemm(const NarrowKernels& narrow, int64_t width, float* scratch)
      : narrow_(narrow), width_(width), panels_(scratch), lines_(scratch + kNarrowPanelFloats) {}

  void operator()(const Gemm& gemm) const {
    const int64_t depth = block_size(gemm.depth, narrow_.most_depth, 2);
    const int64_t columns = kNarrowPanelFloats / narrow_.words(depth);
    for_each_block(gemm, depth, block_size(gemm.columns, columns, width_),
                   [this](const Gemm& block, const Gemm& next) { multiply(block, next); });
  }

 private:
  static constexpr int64_t kNarrowPanelFloats = 96 * 1024;

  void multiply(const Gemm& block, const Gemm& next) const {
    pack_panels(narrow_, width_, block, panels_, lines_);
    const int64_t pairs = ceil_div(block.depth, 2);
    const int64_t rows = block.a.column_stride != 1 ? kMostLines : Microkernels::kStripRows;
    std::array ahead{Lookahead{}, lookahead_over(next.b, next.depth, next.columns, pairs)};
    for (int64_t row = 0; row < block.rows; row += rows) {
      const int64_t next_row = row + rows < block.rows ? row + rows : 0;
      const Gemm later = (next_row > 0 ? block : next).rows_from(next_row, rows);
      ahead[0] = lookahead_over(later.a, later.rows, later.depth, pairs);
      Gemm part = with_packed_lines(narrow_, block.rows_from(row, rows), lines_);
      part.b = {panels_, width_};
      narrow_.multiply(part, narrow_.words(block.depth) * width_, ahead);
    }
  }

  NarrowKernels narrow_;
  int64_t width_;
  float* panels_;
  float* lines_;
};

/// c^T = b^T a^T. With few rows, that transposes a and c instead of a large transposed b.
/// It overwrites c, so it can add only a bias.
void multiply_turned(const Microkernels& kernels, const Gemm& gemm, float* scratch) {
  float* turned = scratch + kBlockScratch;
  const int64_t columns = block_size(gemm.columns, kTurnedFloats / gemm.rows, 1);
  for (int64_t column = 0; column < gemm.columns; column += columns) {
    const Gemm part = gemm.columns_from(column, columns);
    multiply_blocks(kernels,
                    {part.b.transposed(), part.a.transposed(), turned, part.rows, part.columns,
                     part.rows, part.depth},
                    scratch);
    transpose(turned, part.rows, part.c, part.c_stride, part.columns, part.rows);
    for (int64_t row = 0; part.addend.data != nullptr && row < part.rows; ++row)
      add_up(part.c + (row * part.c_stride), part.addend.data, 1, 0, part.columns);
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

int64_t block_size(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
}

void multiply(const Gemm& gemm, float* scratch) {
  if (gemm.rows <= 0 || gemm.columns <= 0) return;
  const Microkernels kernels = microkernels();
  if (const auto narrow = gemm.may_round ? narrow_kernels() : std::nullopt;
      narrow && repays_rounding(gemm, narrow->format))
    return NarrowGemm(*narrow, kernels.width, scratch)(gemm);
  const bool turns_less = 2 * gemm.rows * (gemm.depth + gemm.columns) < gemm.depth * gemm.columns;
  const bool adds_matrix = gemm.adds || gemm.addend.row_stride != 0;
  if (gemm.b.column_stride != 1 && !adds_matrix && turns_less && gemm.rows >= kernels.lanes &&
      gemm.rows <= 256) {
    multiply_turned(kernels, gemm, scratch);
  } else {
    multiply_blocks(kernels, gemm, scratch);
  }
}

ParallelGemm::ParallelGemm(int64_t rows, int64_t columns, int64_t depth, bool may_round)
    : parts_(threads_for(rows * columns * ceil_div(depth, 16))),
      result_floats_(rows * columns),
      may_round_(may_round) {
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

void ParallelGemm::operator()(Gemm gemm, float* workspace) const {
  gemm.may_round = may_round_;
  float* partial_sums = workspace + (parts_ * kGemmScratch);
  const int64_t width = microkernels().width;
  const int64_t count = cut_ == Cut::rows      ? gemm.rows
                        : cut_ == Cut::columns ? ceil_div(gemm.columns, width)
                                               : gemm.depth;
  parallel_for(parts_, count, [&](int64_t begin, int64_t end, int part) {
    Gemm own = cut_ == Cut::rows      ? gemm.rows_from(begin, end - begin)
               : cut_ == Cut::columns ? gemm.columns_from(begin * width, (end - begin) * width)
                                      : gemm.terms_from(begin, end - begin);
    if (cut_ == Cut::depth && part > 0) {
      own.c = partial_sums + ((part - 1) * result_floats_);
      own.c_stride = own.columns;
      own.adds = false;
      own.addend = {};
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
  if (rows >= kLineFloats && columns >= kLineFloats)
    return microkernels().transpose(from, from_stride, to, to_stride, rows, columns);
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
