#include "core/backends/cpu/simd/panels.h"

#include <algorithm>

#include "core/backends/cpu/simd/threads.h"
#include "core/base/shape.h"

namespace tutti::cpu {

void pack_panels(const Microkernels& kernels, const Gemm& block, float* panels) {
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

void pack_panels(const NarrowKernels& narrow, int64_t width, const Gemm& block, float* panels,
                 float* lines) {
  if (block.b.column_stride == 1)
    return narrow.pack_columns(block.b, block.columns, block.depth, panels, width);
  const int64_t words = narrow.words(block.depth);
  const int64_t stride = line_stride(narrow, block.depth);
  for (int64_t column = 0; column < block.columns; column += kLineFloats) {
    const int64_t count = std::min(kLineFloats, block.columns - column);
    narrow.pack_rows(block.b.from(0, column).transposed(), count, block.depth, lines, stride);
    transpose(lines, stride, panels + (column / width * width * words) + (column % width), width,
              kLineFloats, words);
  }
}

Gemm with_packed_lines(const NarrowKernels& narrow, Gemm block, float* lines) {
  if (block.a.column_stride == 1) {
    const int64_t stride = line_stride(narrow, block.depth);
    narrow.pack_rows(block.a, block.rows, block.depth, lines, stride);
    block.a = {lines, stride};
  } else {
    narrow.pack_columns(block.a.transposed(), block.rows, block.depth, lines, kMostLines);
    block.a = {lines, 1, kMostLines};
  }
  block.depth = ceil_div(block.depth, 2);
  return block;
}

// An odd number of cache lines, with a spare one.
int64_t line_stride(const NarrowKernels& narrow, int64_t depth) {
  return ((ceil_div(narrow.words(depth), kLineFloats) + 1) | 1) * kLineFloats;
}

// The limits are from bench/matmuls.cpp.
bool repays_rounding(const Gemm& gemm, NarrowFormat format, bool is_b_packed) {
  constexpr int64_t kLeastDepth = 32;
  const auto inverse = [](int64_t size) { return 1 / static_cast<double>(size); };
  const double overhead =
      (is_b_packed ? 0 : inverse(gemm.rows)) + inverse(gemm.columns) + inverse(2 * gemm.depth);
  return gemm.depth >= kLeastDepth &&
         overhead <= inverse(format == NarrowFormat::bfloat16 ? 20 : 36);
}

}  // namespace tutti::cpu
