#pragma once

// Dense matrix multiplication. See algebra.h for `einsum`, and csr.h for sparse operands.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// NumPy's `matmul`: leading axes broadcast, and a vector stands for a row or a column.
Tensor matmul(const Tensor& a, const Tensor& b);
/// x [..., in] times the transpose of weight [out, in], plus bias [out] if there is one.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace tutti
#pragma GCC visibility pop
