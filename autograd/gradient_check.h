#pragma once

// Gradient checking against finite differences, like `torch.autograd.gradcheck`, for ops, custom
// functions and modules.

#include <optional>
#include <string>

#include "autograd/module.h"
#include "core/graph/function.h"

#pragma GCC visibility push(default)
namespace tutti {

/// What a check found: nothing, or its first mismatch in words.
using Mismatch = std::optional<std::string>;

/// Elements match if they differ by at most `tolerance * (1 + |expected|)`, or are the same
/// infinity, or both NaN.
Mismatch compare(const Tensor& actual, const Tensor& expected, double tolerance);

/// The function that gives the gradients, for each float argument, of a fixed and irregular
/// weighted sum of all the float results of `function`.
Function weighted_gradient(Function function);

/// Checks a function's gradients against central differences. Both are computed in float64 on the
/// reference back end, whatever the arguments' float types; if a `host_call` gives lower-precision
/// results, the tolerance is at least 2e-3. The function runs twice for each element, so keep the
/// arguments small, and away from kinks.
Mismatch check_gradient(const Function& function, const Tensors& arguments,
                        double tolerance = 1e-6);
/// The same for a module's inputs and parameters. Its state stays as it is.
Mismatch check_gradient(Module& module, const Tensors& inputs, double tolerance = 1e-6);

}  // namespace tutti
#pragma GCC visibility pop
