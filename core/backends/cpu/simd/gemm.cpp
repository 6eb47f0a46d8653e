// A block of b is packed into panels that stay in the second-level cache, and a is read in place, a
// few rows at a time. So c is written row by row, and a tall matmul streams through memory.

#include "core/backends/cpu/simd/gemm.h"

#include <algorithm>
#include <array>

#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/narrow_kernels.h"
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
  if (matrix.row_stride <= columns) {
    return {matrix.data, kLineFloats, steps * kLineFloats,
            ceil_div(rows * columns, steps * kLineFloats)};
  }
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

/// Calls `visit(block, next block)`.
template <typename Visit>
void for_each_block(const Gemm& gemm, int64_t depth, int64_t columns, const Visit& visit) {
  const int64_t layers = ceil_div(gemm.depth, depth);
  const int64_t count = layers * ceil_div(gemm.columns, columns);
  const auto block = [&](int64_t i) {
    if (i == count) return Gemm{};
    const int64_t column = i / layers * columns;
    const int64_t k = i % layers * depth;
    return terms_of(columns_of(gemm, column, column + columns), k, k + depth);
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

  /// Whether the faster products repay the packing, which the other side's length divides, and the
  /// tiles' ends, which the depth does. The limits are from bench/matmuls.cpp.
  static bool suits(const Gemm& gemm, NarrowFormat format) {
    constexpr int64_t kLeastDepth = 32;
    const auto inverse = [](int64_t size) { return 1 / static_cast<double>(size); };
    const double overhead = inverse(gemm.rows) + inverse(gemm.columns) + inverse(2 * gemm.depth);
    return gemm.depth >= kLeastDepth &&
           overhead <= inverse(format == NarrowFormat::bfloat16 ? 20 : 36);
  }

  void operator()(const Gemm& gemm) const {
    const int64_t depth = block_size(gemm.depth, narrow_.most_depth, 2);
    const int64_t columns = kNarrowPanelFloats / narrow_.words(depth);
    for_each_block(gemm, depth, block_size(gemm.columns, columns, width_),
                   [this](const Gemm& block, const Gemm& next) { multiply(block, next); });
  }

 private:
  static constexpr int64_t kNarrowPanelFloats = 96 * 1024;
  /// Whole vectors and whole tiles.
  static constexpr int64_t kTransposedRows = 4 * Microkernels::kStripRows;

  /// An odd number of cache lines, with a spare one.
  int64_t line_stride(int64_t depth) const {
    return ((ceil_div(narrow_.words(depth), kLineFloats) + 1) | 1) * kLineFloats;
  }

  void pack_panels(const Gemm& block) const {
    if (block.b.column_stride == 1)
      return narrow_.pack_columns(block.b, block.columns, block.depth, panels_, width_);
    const int64_t words = narrow_.words(block.depth);
    const int64_t stride = line_stride(block.depth);
    for (int64_t column = 0; column < block.columns; column += kLineFloats) {
      const int64_t lines = std::min(kLineFloats, block.columns - column);
      narrow_.pack_rows(block.b.from(0, column).transposed(), lines, block.depth, lines_, stride);
      transpose(lines_, stride, panels_ + (column / width_ * width_ * words) + (column % width_),
                width_, kLineFloats, words);
    }
  }

  void multiply(const Gemm& block, const Gemm& next) const {
    pack_panels(block);
    const int64_t pairs = ceil_div(block.depth, 2);
    const bool is_transposed = block.a.column_stride != 1;
    const int64_t rows = is_transposed ? kTransposedRows : Microkernels::kStripRows;
    std::array ahead{Lookahead{}, lookahead_over(next.b, next.depth, next.columns, pairs)};
    for (int64_t row = 0; row < block.rows; row += rows) {
      Gemm part = rows_of(block, row, row + rows);
      const int64_t next_row = row + rows < block.rows ? row + rows : 0;
      const Gemm later = rows_of(next_row > 0 ? block : next, next_row, next_row + rows);
      ahead[0] = lookahead_over(later.a, later.rows, later.depth, pairs);
      if (is_transposed) {
        narrow_.pack_columns(part.a.transposed(), part.rows, part.depth, lines_, rows);
        part.a = {lines_, 1, rows};
      } else {
        narrow_.pack_rows(part.a, part.rows, part.depth, lines_, line_stride(part.depth));
        part.a = {lines_, line_stride(part.depth)};
      }
      part.b = {panels_, width_};
      part.depth = pairs;
      narrow_.multiply(part, narrow_.words(block.depth) * width_, ahead);
    }
  }

  NarrowKernels narrow_;
  int64_t width_;
  float* panels_;
  float* lines_;
};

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
  if (const auto narrow = gemm.may_round ? narrow_kernels() : std::nullopt;
      narrow && NarrowGemm::suits(gemm, narrow->format))
    return NarrowGemm(*narrow, kernels.width, scratch)(gemm);
  const bool turns_less = 2 * gemm.rows * (gemm.depth + gemm.columns) < gemm.depth * gemm.columns;
  if (gemm.b.column_stride != 1 && !gemm.adds && turns_less && gemm.rows >= kernels.lanes &&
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
    Gemm own = cut_ == Cut::rows      ? rows_of(gemm, begin, end)
               : cut_ == Cut::columns ? columns_of(gemm, begin * width, end * width)
                                      : terms_of(gemm, begin, end);
    if (cut_ == Cut::depth && part > 0) {
      own.c = partial_sums + ((part - 1) * result_floats_);
      own.c_stride = own.columns;
      own.adds = false;
      own.bias = nullptr;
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
