#pragma once

// Dropout. Its mask comes from the `RandomKey`, so it is the same on any number of ranks.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// In training mode, zeroes each element with the probability and scales the rest up to match.
Tensor dropout(const Tensor& x, double probability);

}  // namespace tutti
#pragma GCC visibility pop
