#pragma once

// Finds out whether a model already gives probabilities, so that nothing takes those for logits.

#include "autograd/module.h"
#include "models/losses/loss.h"

namespace tutti {

/// The form of each output, given the types of one sample's inputs. It follows from the steps after
/// the model's last weights, so training does not change it. Empty if the model refuses the inputs.
std::vector<OutputForm> find_output_forms(Module& model, const TensorTypes& sample);

/// Logits: their softmax over the classes gives each one's probability.
Tensor class_logits(const Tensor& output, const OutputForm& form);
/// Logits for binary targets: their sigmoids give the probability of the positive class.
Tensor binary_logits(const Tensor& output, const OutputForm& form);

}  // namespace tutti
