#pragma once

#include "autograd/module.h"

namespace tutti::init {

Initializer constant(double value);
/// Uniform within 1 / sqrt(fan_in) of zero: PyTorch's default for linear and convolutional layers.
Initializer by_fan_in(int64_t fan_in);

}  // namespace tutti::init
