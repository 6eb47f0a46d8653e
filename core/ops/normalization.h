#pragma once

#include "core/tensor.h"

namespace tutti {

/// Normalises each channel of x [N, C, ...] by the given statistics, then scales and shifts it.
/// The other operands are [C]. Gradients flow to all five, so pass `moments` of x for training.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-5);

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

/// The negative log-likelihood of each integer label [...] under its logits [..., C].
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

}  // namespace tutti
