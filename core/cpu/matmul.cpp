#include <oneapi/dnnl/dnnl.h>

#include <algorithm>

#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"

namespace tutti::cpu {
namespace {

/// A matrix as a row-major GEMM sees it.
struct GemmOperand {
  char transposed;
  int64_t leading;
};

std::optional<GemmOperand> as_gemm_operand(const Operand& matrix) {
  const int64_t rows = matrix.type.shape.end()[-2];
  const int64_t columns = matrix.type.shape.end()[-1];
  const int64_t row_stride = matrix.layout.strides.end()[-2];
  const int64_t column_stride = matrix.layout.strides.end()[-1];
  if ((column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1)) {
    return GemmOperand{'N', rows == 1 ? columns : row_stride};
  }
  if ((row_stride == 1 || rows == 1) && (column_stride >= rows || columns == 1)) {
    return GemmOperand{'T', columns == 1 ? rows : column_stride};
  }
  return std::nullopt;
}

}  // namespace

bool fits_gemm(const Operand& matrix) { return as_gemm_operand(matrix).has_value(); }

Kernel bind_matmul(const Call& call) {
  const Shape& shape = call.outputs[0].type.shape;
  const int64_t m = shape.end()[-2];
  const int64_t n = shape.end()[-1];
  const int64_t k = call.inputs[0].type.shape.back();
  const GemmOperand a = *as_gemm_operand(call.inputs[0]);
  const GemmOperand b = *as_gemm_operand(call.inputs[1]);

  std::vector<std::array<int64_t, 3>> products;
  for_each_offset<3>({shape.begin(), shape.end() - 2},
                     {call.inputs[0].layout.strides, call.inputs[1].layout.strides,
                      call.outputs[0].layout.strides},
                     [&](const std::array<int64_t, 3>& offsets) { products.push_back(offsets); });
  // Threads take whole products if there are enough; otherwise oneDNN splits each one.
  const int parts =
      std::ssize(products) >= thread_count() ? threads_for(element_count(shape) * k) : 1;

  return {[=](const Launch& launch) {
    parallel_for(parts, std::ssize(products), [&](int64_t begin, int64_t end, int /*part*/) {
      for (const auto [left, right, result] : std::span(products).subspan(begin, end - begin)) {
        dnnl_sgemm(a.transposed, b.transposed, m, n, k, 1, launch.input<float>(0) + left, a.leading,
                   launch.input<float>(1) + right, b.leading, 0, launch.output<float>(0) + result,
                   n);
      }
    });
  }};
}

}  // namespace tutti::cpu
