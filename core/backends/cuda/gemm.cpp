#include "core/backends/cuda/gemm.h"

#include <fmt/core.h>

#include <numeric>

namespace tutti::cuda {
namespace {

/// The operand's transpose as a column-major matrix, if its strides allow that.
std::optional<Gemm::Matrix> matrix_for(const Operand& operand) {
  const Shape& shape = operand.type.shape;
  const Strides& strides = operand.layout.strides;
  const size_t last = shape.size() - 1;

  const Shape batch(shape.begin(), shape.end() - 2);
  const int64_t count = element_count(batch);
  const auto merged = reshaped_strides(batch, {strides.begin(), strides.end() - 2}, {count});
  if (!merged) return std::nullopt;
  const int64_t batch_stride = count == 1 ? 0 : merged->front();
  if (batch_stride < 0) return std::nullopt;

  for (const bool is_transposed : {false, true}) {
    const size_t inner = is_transposed ? last - 1 : last;
    const size_t outer = is_transposed ? last : last - 1;
    const int64_t leading = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] != 1 && strides[inner] != 1) || leading < shape[inner]) continue;
    const int64_t step = std::gcd(operand.layout.offset, std::gcd(leading, batch_stride));
    const auto alignment = std::gcd(step * size_of(operand.type.dtype), kOperandAlignment);
    return Gemm::Matrix{is_transposed, shape[inner], shape[outer],
                        leading,       batch_stride, static_cast<uint32_t>(alignment)};
  }
  return std::nullopt;
}

}  // namespace

bool is_gemm(const Call& call) {
  if (!is<op::MatMul>(call.op)) return false;
  const DType dtype = call.outputs[0].type.dtype;
  return (is_half(dtype) || dtype == DType::float32) && call.inputs[0].type.count() > 0 &&
         call.inputs[1].type.count() > 0;
}

void choose_gemm_layouts(Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Operand& input = call.inputs[i];
    const bool is_added = i >= 2;
    if (is_added || !matrix_for(input)) input.layout = row_major(input.type.shape);
  }
}

Gemm gemm_for(const Call& call) {
  const TensorType& result = call.outputs[0].type;
  const Epilogue& epilogue = std::get<op::MatMul>(call.op).epilogue;
  return {.dtype = result.dtype,
          .batch = element_count({result.shape.begin(), result.shape.end() - 2}),
          .a = matrix_for(call.inputs[1]).value(),
          .b = matrix_for(call.inputs[0]).value(),
          .c = matrix_for(call.outputs[0]).value(),
          .adds_bias = epilogue.adds_bias,
          .adds_matrix = epilogue.adds_matrix};
}

std::string to_string(const Gemm& gemm) {
  return fmt::format("a {} matmul [{}, {}, {}]", name_of(gemm.dtype), gemm.batch, gemm.c.columns,
                     gemm.c.rows);
}

}  // namespace tutti::cuda
