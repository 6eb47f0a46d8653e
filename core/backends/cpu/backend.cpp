#include <algorithm>

#include <array>
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/backends/host_backend.h"
#include "core/ops/composites/attention.h"
#include "core/ops/composites/encoded_matmul.h"
#include "core/ops/composites/linear_cross_entropy.h"

namespace tutti {
namespace {

bool is_convolution(const Op& op) {
  return is<op::Conv, op::ConvInputGrad, op::ConvWeightGrad>(op);
}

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

/// Whether a matmul, convolution, pool or attention has a tuned kernel and anything to compute.
bool is_tuned(const Call& call) {
  const DType dtype = call.outputs[0].type.dtype;
  const bool multiplies = is<op::MatMul>(call.op) || is_convolution(call.op);
  return (dtype == DType::float32 ||
          (dtype == DType::bfloat16 && multiplies && cpu::multiplies_bfloat16())) &&
         std::ranges::all_of(call.inputs,
                             [](const Operand& input) { return input.type.count() > 0; });
}

template <typename... Kinds>
bool is_any(const Call& call) {
  return is<Kinds...>(call.op);
}

template <typename... Kinds>
bool is_tuned_one_of(const Call& call) {
  return is<Kinds...>(call.op) && is_tuned(call);
}

bool is_float32_linear_cross_entropy(const Call& call) {
  return is_tuned_one_of<op::LinearCrossEntropy>(call) &&
         call.inputs[0].type.dtype == DType::float32;
}

void keep_reference_layouts(Call& call) { reference_backend().choose_layouts(call); }

void choose_convolution_layouts(Call& call) {
  choose_channels_last(call);
  Operand& weight = is<op::ConvWeightGrad>(call.op) ? call.outputs[0] : call.inputs[1];
  weight.layout = row_major(weight.type.shape);
}

void choose_contiguous_vector(Call& call) { call.inputs[0].layout.strides = {1}; }

void choose_row_major(Call& call) {
  for (auto& [type, layout] : call.inputs) layout.strides = row_major(type.shape).strides;
}

struct KernelEntry {
  bool (*applies)(const Call&);
  Kernel (*bind)(const Call&);
  void (*choose_layouts)(Call&) = keep_reference_layouts;
};

/// The first row that applies to a call serves it. A composite without one is decomposed.
constexpr std::array kKernels{
    KernelEntry{is_copy, cpu::bind_copy},
    KernelEntry{is_any<op::Fused>, cpu::bind_loop},
    KernelEntry{is_any<op::Gather>, cpu::bind_gather},
    KernelEntry{is_any<op::Scatter>, cpu::bind_scatter},
    KernelEntry{is_any<op::RandomBits>, cpu::bind_random_bits},
    KernelEntry{is_any<op::Largest>, cpu::bind_largest, choose_contiguous_vector},
    KernelEntry{is_tuned_one_of<op::MatMul>, cpu::bind_matmul, cpu::choose_matmul_layouts},
    KernelEntry{is_tuned_one_of<op::EncodedMatMul>, cpu::bind_encoded_matmul, choose_row_major},
    KernelEntry{is_float32_linear_cross_entropy, cpu::bind_linear_cross_entropy, choose_row_major},
    KernelEntry{is_tuned_one_of<op::Conv, op::ConvInputGrad, op::ConvWeightGrad>,
                cpu::bind_convolution, choose_convolution_layouts},
    KernelEntry{is_tuned_one_of<op::Pool, op::PoolGrad>, cpu::bind_pooling, choose_channels_last},
    KernelEntry{is_tuned_one_of<op::Attention, op::AttentionGrad>, cpu::bind_attention,
                cpu::choose_attention_layouts}};

const KernelEntry* kernel_for(const Call& call) {
  const auto* found =
      std::ranges::find_if(kKernels, [&](const auto& row) { return row.applies(call); });
  return found != kKernels.end() ? found : nullptr;
}

/// Whatever has no tuned kernel runs on the reference one.
class CpuBackend final : public HostBackend {
 public:
  std::string name() const override { return "cpu"; }

  bool supports(const Call& call) const override {
    if (is_composite(call.op)) return kernel_for(call) != nullptr;
    return !is_half(call.outputs[0].type.dtype) || is_tuned(call);
  }

  bool fuses(const Call& call) const override { return cpu::fits_loop(call); }

  std::optional<Chunking> chunking() const override {
    constexpr int64_t kBytesForThread = 2 << 20;
    return Chunking{kBytesForThread * thread_count(), thread_count()};
  }

  bool absorbs(const Call& call) const override {
    return is_tuned_one_of<op::MatMul>(call) && cpu::absorbs_epilogue(call);
  }

  bool accepts_layouts(const Call& call) const override {
    return is<op::Attention, op::AttentionGrad>(call.op) &&
           std::ranges::all_of(call.outputs, [](const Operand& result) {
             return result.type.shape[3] == 1 || result.layout.strides[3] == 1;
           });
  }

  void choose_layouts(Call& call) const override {
    const KernelEntry* kernel = kernel_for(call);
    (kernel != nullptr ? kernel->choose_layouts : keep_reference_layouts)(call);
  }

  Kernel bind(const Call& call) override {
    const KernelEntry* kernel = kernel_for(call);
    return kernel != nullptr ? kernel->bind(call) : reference_backend().bind(call);
  }
};

}  // namespace

Backend& cpu_backend() {
  static CpuBackend backend;
  return backend;
}

}  // namespace tutti
