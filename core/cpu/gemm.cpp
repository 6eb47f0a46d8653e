// A block of b is copied into panels that stay in the second-level cache, and a is read where it
// lies, a few rows at a time. So c is written row by row, and a tall product streams through
// memory.

#include "core/cpu/gemm.h"

#include <algorithm>

#include "core/cpu/microkernels.h"
#include "core/cpu/simd.h"
#include "core/cpu/threads.h"
#include "core/shape.h"

namespace tutti::cpu {
namespace {

constexpr int64_t kPanelFloats = 64 * 1024;
constexpr int64_t kMostDepth = 320;
/// Where the columns of a are contiguous, so many rows at a time are turned round.
constexpr int64_t kTurnedRows = 96;
static_assert(kPanelFloats + (kTurnedRows * (kMostDepth + 16)) <= kProductScratch);

/// The size of the fewest equal blocks of at most `most`, as a multiple of `unit`.
int64_t block_size(int64_t size, int64_t most, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
}

void pack(const Microkernels& kernels, const Product& block, float* panels) {
  if (block.b.column_stride == 1) {
    kernels.pack(block.b, block.depth, block.columns, panels);
    return;
  }
  for (int64_t column = 0; column < block.columns; column += kernels.width) {
    const int64_t columns = std::min(kernels.width, block.columns - column);
    float* panel = panels + (column * block.depth);
    if (columns < kernels.width) std::fill_n(panel, block.depth * kernels.width, 0.0F);
    transpose(block.b.from(0, column).data, block.b.column_stride, panel, kernels.width, columns,
              block.depth);
  }
}

void multiply_block(const Microkernels& kernels, Product block, float* scratch) {
  // A narrow b is as good as packed, and for very few rows a copy would cost more than it saves.
  constexpr int64_t kFewRows = 6;
  const bool is_usable = block.b.column_stride == 1 && block.columns % kernels.lanes == 0;
  int64_t panel_stride = kernels.width;
  if (!is_usable || (block.b.row_stride > 2 * kernels.width && block.rows > kFewRows)) {
    pack(kernels, block, scratch);
    block.b = {scratch, kernels.width};
    panel_stride = block.depth * kernels.width;
  }
  // Columns that lie far apart would each take a line of the cache, and often the same one.
  constexpr int64_t kNearColumns = 32;
  if (block.a.column_stride <= kNearColumns) {
    kernels.multiply(block, panel_stride);
    return;
  }
  float* turned = scratch + kPanelFloats;
  const int64_t stride = round_up(block.depth, 32) + 16;
  for (int64_t row = 0; row < block.rows; row += kTurnedRows) {
    Product part = block;
    part.rows = std::min(kTurnedRows, block.rows - row);
    transpose(block.a.from(row, 0).data, block.a.column_stride, turned, stride, block.depth,
              part.rows);
    part.a = {turned, stride};
    part.c += row * block.c_stride;
    kernels.multiply(part, panel_stride);
  }
}

Product rows_of(Product product, int64_t begin, int64_t end) {
  product.a = product.a.from(begin, 0);
  product.c += begin * product.c_stride;
  product.rows = std::min(end, product.rows) - begin;
  return product;
}

Product columns_of(Product product, int64_t begin, int64_t end) {
  product.b = product.b.from(0, begin);
  product.c += begin;
  if (product.bias != nullptr) product.bias += begin;
  product.columns = std::min(end, product.columns) - begin;
  return product;
}

/// It adds to what the terms before it gave.
Product terms_of(Product product, int64_t begin, int64_t end) {
  product.a = product.a.from(0, begin);
  product.b = product.b.from(begin, 0);
  product.depth = std::min(end, product.depth) - begin;
  product.adds |= begin > 0;
  return product;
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

void multiply(const Product& product, float* scratch) {
  if (product.rows <= 0 || product.columns <= 0) return;
  const Microkernels kernels = microkernels();
  const int64_t depth = block_size(product.depth, kMostDepth, 4);
  const int64_t columns = block_size(product.columns, kPanelFloats / depth, kernels.width);
  for (int64_t column = 0; column < product.columns; column += columns) {
    const Product strip = columns_of(product, column, column + columns);
    for (int64_t k = 0; k < product.depth; k += depth)
      multiply_block(kernels, terms_of(strip, k, k + depth), scratch);
  }
}

SharedProduct::SharedProduct(int64_t rows, int64_t columns, int64_t depth)
    : parts_(threads_for(rows * columns * ceil_div(depth, 16))), result_floats_(rows * columns) {
  // Each thread reads all of the factor that is not cut, so cut the longest side.
  if (depth > 8 * parts_ * std::max(rows, columns)) {
    cut_ = Cut::depth;
  } else {
    cut_ = rows > columns ? Cut::rows : Cut::columns;
  }
}

int64_t SharedProduct::workspace_floats() const {
  return (parts_ * kProductScratch) + (cut_ == Cut::depth ? (parts_ - 1) * result_floats_ : 0);
}

void SharedProduct::operator()(const Product& product, float* workspace) const {
  float* partial_sums = workspace + (parts_ * kProductScratch);
  const int64_t width = microkernels().width;
  const int64_t count = cut_ == Cut::rows      ? product.rows
                        : cut_ == Cut::columns ? ceil_div(product.columns, width)
                                               : product.depth;
  parallel_for(parts_, count, [&](int64_t begin, int64_t end, int part) {
    Product own = cut_ == Cut::rows      ? rows_of(product, begin, end)
                  : cut_ == Cut::columns ? columns_of(product, begin * width, end * width)
                                         : terms_of(product, begin, end);
    if (cut_ == Cut::depth && part > 0) {
      own = {own.a,       own.b,    partial_sums + ((part - 1) * result_floats_),
             own.columns, own.rows, own.columns,
             own.depth};
    }
    multiply(own, workspace + (part * kProductScratch));
  });
  for (int64_t row = 0; cut_ == Cut::depth && parts_ > 1 && row < product.rows; ++row) {
    add_up(product.c + (row * product.c_stride), partial_sums + (row * product.columns), parts_ - 1,
           result_floats_, product.columns);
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

double multiply_in_registers() {
  constexpr int64_t kFlops = 500'000'000;
  run_parts(thread_count(), [](int /*part*/) { microkernels().spin(kFlops); });
  return static_cast<double>(kFlops) * thread_count();
}

}  // namespace tutti::cpu
