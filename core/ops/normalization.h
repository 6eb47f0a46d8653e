#pragma once

// Batch norm, layer norm, RMSNorm, group norm, softmax and cross-entropy as functions. The layers
// that own their parameters are in models/layers/normalization.h.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Normalises each channel of x [N, C, ...] by the given statistics, then scales and shifts it.
/// The other operands are [C]. Gradients flow to all five, so pass `moments` of x for training.
Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon = 1e-5);
/// Normalises over the last axes of x, whose shape the scale has. The bias may be undefined.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon = 1e-5);
/// The same without centring: divides by the root of the mean square.
Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon = 1e-6);
/// Normalises each sample's groups of channels in x [N, C, ...]. Scale and bias are [C], or
/// undefined. With C groups this is instance norm.
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  double epsilon = 1e-5);

Tensor softmax(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);

/// The negative log-likelihood of each integer label [...] under its logits [..., C]. A negative
/// label is ignored: its term is 0.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

}  // namespace tutti
#pragma GCC visibility pop
