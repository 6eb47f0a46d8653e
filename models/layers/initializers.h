#pragma once

// Weight initialisation, as in `torch.nn.init`: constant, uniform, normal and He (Kaiming).

#include "autograd/module.h"

#pragma GCC visibility push(default)
namespace tutti {

/// How a layer's parameters start. Each that is empty keeps the layer's default.
struct Initial {
  Initializer weight;
  Initializer bias;
};

namespace init {

Initializer constant(double value);
/// Uniform within `bound` of zero.
Initializer within(double bound);
Initializer normal(double deviation);
/// Uniform within 1 / sqrt(fan_in) of zero: PyTorch's default for linear and convolutional layers.
Initializer by_fan_in(int64_t fan_in);
/// Normal with the variance 2 / fan, after He et al. (2015).
Initializer he(int64_t fan);

}  // namespace init
}  // namespace tutti
#pragma GCC visibility pop
