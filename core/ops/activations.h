#pragma once

// Activations that are composed of other ops. `relu`, `sigmoid`, `tanh` and `softplus` are scalar
// ops, in core/ops/elementwise.h.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor silu(const Tensor& x);
Tensor selu(const Tensor& x);
Tensor mish(const Tensor& x);
Tensor softsign(const Tensor& x);
Tensor hard_sigmoid(const Tensor& x);
Tensor hard_swish(const Tensor& x);
/// A leaky ReLU whose slopes broadcast to x.
Tensor prelu(const Tensor& x, const Tensor& slopes);
/// Concatenated ReLU: relu(x) and then relu(-x) along an axis, which doubles.
Tensor crelu(const Tensor& x, int axis = 1);
Tensor gelu(const Tensor& x);
/// GELU's approximation by tanh, as in GPT-2.
Tensor gelu_tanh(const Tensor& x);

}  // namespace tutti
#pragma GCC visibility pop
