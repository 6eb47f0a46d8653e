#pragma once

// The tuned CPU kernels. All compute in float32.

#include "core/op.h"

namespace tutti::cpu {

/// Whether `bind_loop` can do a `Map` or `Reduce`.
bool fits_loop(const Call& call);
Kernel bind_loop(const Call& call);

/// Copies one operand of any type between any layouts.
Kernel bind_copy(const Call& call);

/// Whether a matrix's rows or its columns are contiguous, as `bind_matmul` needs.
bool fits_gemm(const Operand& matrix);
Kernel bind_matmul(const Call& call);

/// A convolution or one of its gradients. Images have their channels last; weights are row-major.
Kernel bind_convolution(const Call& call);
/// The same with fewer products, or an empty kernel where that would not be faster.
Kernel bind_winograd(const Call& call);

/// Pooling or its gradient, with the channels last.
Kernel bind_pooling(const Call& call);

/// Attention or its gradient. Operands stay where they are if their rows are contiguous.
void choose_attention_layouts(Call& call);
Kernel bind_attention(const Call& call);

Kernel bind_random_bits(const Call& call);
Kernel bind_gather(const Call& call);
Kernel bind_scatter_add(const Call& call);
/// The operand is contiguous.
Kernel bind_largest(const Call& call);

}  // namespace tutti::cpu
