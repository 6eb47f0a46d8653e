#pragma once

// Tensor contractions beyond `matmul`. Each is made of views, sums and `matmul`.

#include <string_view>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// NumPy's `tensordot`: sums the products over pairs of axes. The other axes of a come first.
Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_axes, const Axes& b_axes);
/// The same over the last `count` axes of a and the first `count` of b.
Tensor tensordot(const Tensor& a, const Tensor& b, int count = 2);

/// NumPy's `einsum`, as in `einsum("...ij,...jk->...ik", {a, b})`. It multiplies from left to right
/// and sums each label as early as it can, so the order of the operands decides the cost.
Tensor einsum(std::string_view equation, const Tensors& operands);

/// The Kronecker product of each column: [I, K], [J, K], ... give [I J ..., K].
Tensor khatri_rao(const Tensors& matrices);

}  // namespace tutti
#pragma GCC visibility pop
