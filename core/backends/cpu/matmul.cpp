// Chooses layouts for a matmul, and hands it to the GEMM in simd/gemm.h.

#include <algorithm>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/prepacked_gemm.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {
namespace {

/// The strides of an operand's matrices, if their rows or their columns are contiguous.
std::optional<Matrix> as_matrix(const Operand& operand) {
  const int64_t rows = operand.type.shape.end()[-2];
  const int64_t columns = operand.type.shape.end()[-1];
  const int64_t row_stride = rows == 1 ? 1 : operand.layout.strides.end()[-2];
  const int64_t column_stride = columns == 1 ? 1 : operand.layout.strides.end()[-1];
  if (row_stride < 1 || column_stride < 1 || std::min(row_stride, column_stride) > 1)
    return std::nullopt;
  return Matrix{nullptr, row_stride, column_stride};
}

/// oneDNN's fast kernels take matrices without gaps.
void choose_dense_operands(Call& call) {
  for (auto& [type, layout] : call.inputs) {
    Axes order = all_axes(type.rank());
    if (layout.strides.end()[-2] == 1) std::swap(order.end()[-2], order.end()[-1]);
    layout = dense_layout(type.shape, order);
  }
}

template <typename GemmOf>
Kernel bind_prepacked(const Gemm& shape, const GemmOf& gemm_of) {
  const PrepackedGemm prepacked(shape);
  const auto pack = [=](const Launch& launch) {
    Gemm gemm = shape;
    gemm.b.data = launch.input<float>(0);
    prepacked.pack(gemm, launch.output<float>(0), floats_of(launch));
  };
  return {.launch = [=](const Launch& launch) { prepacked(gemm_of(launch), floats_of(launch)); },
          .workspace_bytes = prepacked.workspace_floats() * sizeof(float),
          .prepacking = Prepacking{1, prepacked.packed_floats() * sizeof(float), pack}};
}

}  // namespace

bool absorbs_epilogue(const Call& matmul) {
  const auto& [adds_bias, adds_matrix] = std::get<op::MatMul>(matmul.op).epilogue;
  const TensorType& result = matmul.outputs[0].type;
  if (result.dtype != DType::float32) return false;
  // Each block of terms rounds to the addend's size. Over a long depth, as in a weight's gradient,
  // that loses digits, and a separate sum costs little.
  const bool is_deep = matmul.inputs[0].type.shape.back() > 4 * result.shape[0];
  return !adds_matrix || (!adds_bias && result.rank() == 2 && !is_deep);
}

void choose_matmul_layouts(Call& call) {
  if (call.outputs[0].type.dtype != DType::float32) {
    choose_dense_operands(call);
    return;
  }
  for (Operand& factor : std::span(call.inputs).first(2)) {
    if (!as_matrix(factor)) factor.layout = row_major(factor.type.shape);
  }
  for (auto& [type, layout] : std::span(call.inputs).subspan(2)) {
    if (layout.strides.back() != 1) layout = row_major(type.shape);
  }
}

Kernel bind_matmul(const Call& call) {
  const auto& [type, layout] = call.outputs[0];
  if (type.dtype != DType::float32) return bind_onednn(call);
  const Gemm shape{.a = *as_matrix(call.inputs[0]),
                   .b = *as_matrix(call.inputs[1]),
                   .c_stride = layout.strides.end()[-2],
                   .rows = type.shape.end()[-2],
                   .columns = type.shape.back(),
                   .depth = call.inputs[0].type.shape.back(),
                   .addend = {nullptr, std::get<op::MatMul>(call.op).epilogue.adds_matrix
                                           ? call.inputs[2].layout.strides[0]
                                           : 0},
                   .may_round = call.may_round};
  using Offsets = std::array<int64_t, 3>;
  std::vector<Offsets> offsets;
  for_each_offset<3>({type.shape.begin(), type.shape.end() - 2},
                     {call.inputs[0].layout.strides, call.inputs[1].layout.strides, layout.strides},
                     [&](const Offsets& each) { offsets.push_back(each); });
  const auto gemm_at = [shape](const Launch& launch, const Offsets& at) {
    Gemm product = shape;
    product.a.data = launch.input<float>(0) + at[0];
    product.b.data = launch.input<float>(1) + at[1];
    product.c = launch.output<float>(0) + at[2];
    if (launch.inputs.size() > 2) product.addend.data = launch.input<float>(2);
    return product;
  };

  if (std::ranges::count(call.invariant_inputs, 1) > 0 && offsets.size() == 1)
    return bind_prepacked(shape, [=](const Launch& launch) { return gemm_at(launch, {}); });
  if (std::ssize(offsets) < thread_count()) {
    const ParallelGemm shared(shape.rows, shape.columns, shape.depth, call.may_round);
    return {[=](const Launch& launch) {
              for (const Offsets& at : offsets) shared(gemm_at(launch, at), floats_of(launch));
            },
            shared.workspace_floats() * sizeof(float)};
  }
  const int parts = threads_for(type.count() * ceil_div(shape.depth, 16));
  return {[=](const Launch& launch) {
            parallel_for(parts, std::ssize(offsets), [&](int64_t begin, int64_t end, int part) {
              for (const Offsets& at : std::span(offsets).subspan(begin, end - begin))
                multiply(gemm_at(launch, at), floats_of(launch) + (part * kGemmScratch));
            });
          },
          parts * kGemmScratch * sizeof(float)};
}

}  // namespace tutti::cpu
