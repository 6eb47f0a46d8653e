#include <algorithm>

#include "core/cpu/kernels.h"
#include "core/cpu/microkernels.h"
#include "core/host_backend.h"

namespace tutti {
namespace {

bool is_convolution(const Op& op) {
  return is<op::Conv, op::ConvInputGrad, op::ConvWeightGrad>(op);
}
bool is_attention(const Op& op) { return is<op::Attention, op::AttentionGrad>(op); }
bool is_pooling(const Op& op) { return is<op::Pool, op::PoolGrad>(op); }

bool is_copy(const Call& call) {
  if (call.inputs.size() != 1 || call.outputs.size() != 1 ||
      call.inputs[0].type != call.outputs[0].type) {
    return false;
  }
  if (const auto* map = std::get_if<op::Map>(&call.op)) return map->scalar == ScalarOp::cast;
  const auto* fused = std::get_if<op::Fused>(&call.op);
  if (fused == nullptr || fused->instructions.size() != 2) return false;
  const auto* apply = std::get_if<op::Fused::Apply>(&fused->instructions[1].action);
  return apply != nullptr && apply->scalar == ScalarOp::cast;
}

/// Whether a product, convolution, pool or attention has a tuned kernel and anything to compute.
bool is_tuned(const Call& call) {
  const DType dtype = call.outputs[0].type.dtype;
  const bool multiplies = is<op::MatMul>(call.op) || is_convolution(call.op);
  return (dtype == DType::float32 ||
          (dtype == DType::bfloat16 && multiplies && cpu::multiplies_bfloat16())) &&
         std::ranges::all_of(call.inputs,
                             [](const Operand& input) { return input.type.count() > 0; });
}

/// Whatever has no tuned kernel runs on the reference one.
class CpuBackend final : public HostBackend {
 public:
  std::string name() const override { return "cpu"; }

  bool supports(const Call& call) const override {
    if (is_attention(call.op)) return is_tuned(call);
    return !is_composite(call.op) && (!is_half(call.outputs[0].type.dtype) || is_tuned(call));
  }

  bool fuses(const Call& call) const override { return cpu::fits_loop(call); }

  bool absorbs(const Call& call) const override {
    return call.outputs[0].type.dtype == DType::float32 && is_tuned(call);
  }

  std::optional<int64_t> panel_width() const override { return cpu::microkernels().width; }

  void choose_layouts(Call& call) const override {
    if (is<op::MatMul>(call.op) && is_tuned(call)) {
      cpu::choose_matmul_layouts(call);
    } else if ((is_convolution(call.op) || is_pooling(call.op)) && is_tuned(call)) {
      for (Operand& input : call.inputs) input.layout = channels_last(input.type.shape);
      for (Operand& output : call.outputs) output.layout = channels_last(output.type.shape);
      if (is_pooling(call.op)) return;
      Operand& weight = is<op::ConvWeightGrad>(call.op) ? call.outputs[0] : call.inputs[1];
      weight.layout = row_major(weight.type.shape);
    } else if (is_attention(call.op)) {
      cpu::choose_attention_layouts(call);
    } else if (is<op::Largest>(call.op)) {
      call.inputs[0].layout.strides = {1};
    } else {
      reference_backend().choose_layouts(call);
    }
  }

  Kernel bind(const Call& call) override {
    if (is_copy(call)) return cpu::bind_copy(call);
    if (is<op::Fused>(call.op)) return cpu::bind_loop(call);
    if (is_attention(call.op)) return cpu::bind_attention(call);
    if (is<op::Gather>(call.op)) return cpu::bind_gather(call);
    if (is<op::Scatter>(call.op)) return cpu::bind_scatter(call);
    if (is<op::Largest>(call.op)) return cpu::bind_largest(call);
    if (is<op::RandomBits>(call.op)) return cpu::bind_random_bits(call);
    if (is<op::MatMul>(call.op) && is_tuned(call)) return cpu::bind_matmul(call);
    if (is_convolution(call.op) && is_tuned(call)) return cpu::bind_convolution(call);
    if (is_pooling(call.op) && is_tuned(call)) return cpu::bind_pooling(call);
    return reference_backend().bind(call);
  }
};

}  // namespace

Backend& cpu_backend() {
  static CpuBackend backend;
  return backend;
}

}  // namespace tutti
