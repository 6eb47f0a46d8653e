#pragma once

// Turns a model's output, of whatever form, into what a loss or a prediction needs.

#include "models/losses/loss.h"

namespace tutti {

/// The probabilities that an output is, or undefined if it is not those nor their last logarithm.
Tensor as_probabilities(const Tensor& output, const OutputForm& form);
/// Logits: their softmax over the classes gives each one's probability.
Tensor class_logits(const Tensor& output, const OutputForm& form);
/// Logits for binary targets: their sigmoids give the probability of the positive class.
Tensor binary_logits(const Tensor& output, const OutputForm& form);

}  // namespace tutti
