#pragma once

// The tuned CPU kernels. All accumulate in float32.

#include "core/graph/op.h"
#include "core/ops/quantization.h"

namespace tutti::cpu {

inline float* floats_of(const Launch& launch) { return reinterpret_cast<float*>(launch.workspace); }

/// Whether `bind_loop` can do a `Map` or `Reduce`.
bool fits_loop(const Call& call);
Kernel bind_loop(const Call& call);
/// A loop whose reductions are results that it does not read itself. It prefetches the inputs
/// and results that are streamed.
Kernel bind_pass(const Call& call, int threads, const std::vector<bool>& is_streamed);

/// Copies one operand of any type between any layouts.
Kernel bind_copy(const Call& call);

/// A float32 matmul can start its sums from a bias or from a matrix.
bool absorbs_epilogue(const Call& matmul);
void choose_matmul_layouts(Call& call);
Kernel bind_matmul(const Call& call);
/// `decode`, with this CPU's vector instructions where they help.
void decode_row(WeightFormat format, std::span<std::byte* const> parts, int64_t first,
                int64_t count, float* out);
/// The operands are row-major.
Kernel bind_encoded_matmul(const Call& call);

/// A convolution or one of its gradients. Images have their channels last; weights are row-major.
Kernel bind_convolution(const Call& call);

/// Whether the processor has instructions for bfloat16 matmuls.
bool multiplies_bfloat16();
/// A matmul or a convolution by oneDNN, in float32 or, where the processor supports it, in
/// bfloat16.
Kernel bind_onednn(const Call& call);

/// Pooling or its gradient, with the channels last.
Kernel bind_pooling(const Call& call);

/// Attention or its gradient. Operands stay where they are if their rows are contiguous.
void choose_attention_layouts(Call& call);
Kernel bind_attention(const Call& call);

/// The operands are row-major.
Kernel bind_linear_cross_entropy(const Call& call);

Kernel bind_random_bits(const Call& call);
Kernel bind_gather(const Call& call);
Kernel bind_scatter(const Call& call);
/// The operand is contiguous.
Kernel bind_largest(const Call& call);

}  // namespace tutti::cpu
