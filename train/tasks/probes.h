#pragma once

// Runs a model, still on the CPU, on a sample or two, to learn what its graph does not say
// outright.

#include "autograd/module.h"
#include "core/graph/function.h"
#include "io/data/pipeline.h"

namespace tutti {

/// The function, with values of a usual size for those of the model's parameters that start at or
/// near zero, and so hide what training will bring out.
Function with_usual_weights(const Module& model, Function function);

/// The given fields of some samples from all over the set, as a batch. Empty if all are bad.
Tensors load_examples(const Pipeline& data, const std::vector<size_t>& fields);

/// Whether two results differ by more than rounding can explain.
bool differ(const Tensor& a, const Tensor& b);

/// One of a model's outputs, as a function of a dataset's fields.
struct ProbedOutput {
  Module& model;
  const std::vector<size_t>& inputs;  ///< The field for each of the model's inputs.
  size_t index;
};

/// Two lengths at which one padded text has different results, if the model takes two such.
std::optional<std::pair<int64_t, int64_t>> lengths_that_differ(const ProbedOutput& output,
                                                               const Pipeline& data);

/// The path of a batch norm whose statistics, in training, are of more values if the texts are
/// padded further. It does not see the masks of the built-in layers.
std::optional<std::string> batch_norm_over_places(Module& model, const Pipeline& data,
                                                  const std::vector<size_t>& inputs);

/// Whether the model predicts each token from those up to it alone, and yet the targets are those
/// very tokens, or else `ignored`. That is how Hugging Face's language models take their labels.
bool has_unshifted_labels(const ProbedOutput& output, const Pipeline& data, int64_t ignored);

/// A token that the model looks for and that would change its result as padding, if it does not
/// look for the data's padding. That finds the fault in a model which takes only one length.
std::optional<int64_t> other_padding_token(const ProbedOutput& output, const Pipeline& data);

/// Rejects the transforms if they give pixels of 0 to 1 to a model that scales them down again.
void require_one_rescaling(const Module& model, const Pipeline& data, const Setting& blamed);

}  // namespace tutti
