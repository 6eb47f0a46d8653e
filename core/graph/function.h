#pragma once

// The signatures of a traceable function and of its backward pass.

#include <functional>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A computation in tensor ops. It is called on traced values, once for each combination of
/// argument types, so it must not read their data.
using Function = std::function<Tensors(const Tensors&)>;

/// Given a function's operands `x`, its results `y` and their gradients `dy`, the gradient of each
/// operand. An undefined tensor among those stands for zero.
using Backward = std::function<Tensors(const Tensors& x, const Tensors& y, const Tensors& dy)>;

}  // namespace tutti
#pragma GCC visibility pop
