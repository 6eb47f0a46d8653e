#pragma once

// Ops that create tensors: constants, ranges and random numbers.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A view that repeats one number. Clone it to write to it.
Tensor full(const TensorType& type, Scalar value);
Tensor zeros(const TensorType& type);
Tensor ones(const TensorType& type);
/// int64 [0, 1, ..., count - 1].
Tensor iota(int64_t count);

// Random tensors follow the thread's `RandomKey`.

/// Uniform in [low, high), with 24 random bits an element.
Tensor uniform(const TensorType& type, double low = 0, double high = 1);
Tensor normal(const TensorType& type, double mean = 0, double deviation = 1);

}  // namespace tutti
#pragma GCC visibility pop
