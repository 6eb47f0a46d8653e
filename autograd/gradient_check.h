#pragma once

#include <optional>
#include <string>

#include "core/function.h"

namespace tutti {

/// What a check found: nothing, or its first mismatch in words.
using Mismatch = std::optional<std::string>;

/// Elements match if they differ by at most `tolerance * (1 + |expected|)`, or are the same
/// infinity, or both NaN.
Mismatch compare(const Tensor& actual, const Tensor& expected, double tolerance);

/// The function that gives the gradients, for each float argument, of a fixed and irregular
/// weighted sum of all the float results of `function`.
Function weighted_gradient(Function function);

/// Holds the gradients of a function of float64 arguments to central differences, on the reference
/// back end. It evaluates the function twice for each element, so keep the arguments small.
Mismatch check_gradient(const Function& function, const Tensors& arguments,
                        double tolerance = 1e-6);

}  // namespace tutti
