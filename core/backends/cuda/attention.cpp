#include "core/backends/cuda/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include "core/ops/composites/attention.h"

namespace tutti::cuda {
namespace {

/// So many 16-bit floats make the 16 bytes that cuDNN loads at a time.
constexpr int64_t kElementsInALoad = 8;

bool is_whole_loads(int64_t elements) { return elements % kElementsInALoad == 0; }

size_t position_of_queries(const Call& call) { return is<op::AttentionGrad>(call.op) ? 3 : 0; }

/// A position's heads are adjacent, so that joining them is a view. The log-sum-exp, which alone is
/// float32, is row-major.
Layout usual_layout(const TensorType& type) {
  return is_half(type.dtype) ? dense_layout(type.shape, {0, 2, 1, 3}) : row_major(type.shape);
}

bool has_aligned_rows(const Operand& operand) {
  const auto& [strides, offset] = operand.layout;
  for (int axis = 0; axis < 3; ++axis) {
    if (operand.type.shape[axis] > 1 && (strides[axis] <= 0 || !is_whole_loads(strides[axis])))
      return false;
  }
  return strides[3] == 1 && is_whole_loads(offset);
}

Attention::Heads described(const Operand& operand) {
  // cuDNN checks the strides of axes of size 1 too, which mean nothing to us.
  Strides strides = usual_layout(operand.type).strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (operand.type.shape[axis] > 1) strides[axis] = operand.layout.strides[axis];
  }
  return {operand.type.dtype, operand.type.shape, strides};
}

}  // namespace

bool is_attention(const Call& call) {
  if (!is<op::Attention, op::AttentionGrad>(call.op)) return false;
  const std::span operands = std::span(call.inputs).subspan(position_of_queries(call));
  return operands.size() == 3 && std::ranges::all_of(operands, [](const Operand& operand) {
           return is_half(operand.type.dtype) && operand.type.count() > 0 &&
                  is_whole_loads(operand.type.shape[3]);
         });
}

void choose_attention_layouts(Call& call, bool keeps_views) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Operand& input = call.inputs[i];
    const bool stays = keeps_views && i >= position_of_queries(call) && has_aligned_rows(input);
    if (!stays) input.layout = usual_layout(input.type);
  }
  for (Operand& output : call.outputs) output.layout = usual_layout(output.type);
}

Attention attention_for(const Call& call) {
  const auto* grad = op_cast<op::AttentionGrad>(call.op);
  const op::Attention& op = grad != nullptr ? grad->attention : *op_cast<op::Attention>(call.op);
  Attention attention{grad != nullptr, op.is_causal, op.scale};
  std::ranges::transform(call.inputs, std::back_inserter(attention.inputs), described);
  std::ranges::transform(call.outputs, std::back_inserter(attention.outputs), described);
  return attention;
}

bool can_be_captured(const Attention& attention, size_t cudnn_version) {
  const int64_t keys = attention.inputs.back().shape[2];
  return !attention.is_gradient || keys % 128 == 0 || cudnn_version > 91500;
}

int64_t score_bytes(const Attention& attention) {
  const std::span operands = std::span(attention.inputs).last(3);
  const Shape& queries = operands[0].shape;
  return queries[0] * queries[1] * queries[2] * operands[1].shape[2] * int64_t{sizeof(float)};
}

std::string to_string(const Attention& attention) {
  const std::span operands = std::span(attention.inputs).last(3);
  return fmt::format("{}{} attention of {} to {}", attention.is_gradient ? "the gradient of " : "",
                     name_of(operands[0].dtype), tutti::to_string(operands[0].shape),
                     tutti::to_string(operands[1].shape));
}

}  // namespace tutti::cuda
