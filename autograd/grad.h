#pragma once

// Reverse-mode automatic differentiation (backpropagation) of a traced graph. The rule for each op
// is in rules.h.

#include <concepts>

#include "core/graph/variable.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The gradients of a traced scalar with respect to other values of the open trace. The backward
/// pass is added to the same graph, as ordinary ops, so it can be differentiated in turn.
///
/// Where `y` does not depend on a value, its gradient is an undefined tensor.
Tensors grad(const Tensor& y, const Tensors& with_respect_to);
/// A template, so that a list in braces means tensors.
Tensors grad(const Tensor& y, const std::same_as<Variables> auto& with_respect_to) {
  return grad(y, Tensors(with_respect_to.begin(), with_respect_to.end()));
}

/// The same for the sum of `ys[i] * weights[i]`: a vector-Jacobian product.
Tensors grad(const Tensors& ys, const Tensors& weights, const Tensors& with_respect_to);

}  // namespace tutti
#pragma GCC visibility pop
