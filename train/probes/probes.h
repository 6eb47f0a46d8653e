#pragma once

// Runs a model, still on the CPU, on a sample or two, to learn what its graph does not say
// outright.

#include <functional>
#include <map>
#include <set>

#include "autograd/module.h"
#include "core/graph/function.h"
#include "core/graph/graph.h"
#include "io/data/pipeline.h"

namespace tutti {

/// The parameters whose first values would hide the layers before them: zeros that will train,
/// matrices so small that the output is nearly all bias, and gates such as LayerScale's.
struct FaintParameters {
  std::set<Variable> zeros;
  std::map<Variable, double> gains;  ///< What brings each to a usual size.
  std::set<Variable> trained;  ///< All that train, but for single numbers such as an exponent.
};

FaintParameters faint_parameters(const Module& model);

/// The function, with values of a usual size for those of the model's parameters that start at or
/// near zero, and so hide what training will bring out.
Function with_usual_weights(const Module& model, Function function);

/// A batch of up to so many samples from all over the set, without any bad ones. `edit` may change
/// each sample's fields.
Tensors load_samples(const Pipeline& data, int64_t most,
                     const std::function<Tensors(Tensors)>& edit = {});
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

/// The output's values, and then those under so many draws of the weights' signs. Empty if the
/// model refuses such inputs.
Tensors probe_with_draws(const ProbedOutput& output, const Tensors& fields,
                         const FaintParameters& faint, int64_t draws);
Tensor probe_once(const ProbedOutput& output, const Tensors& fields, const FaintParameters& faint);

Graph trace_on(Module& model, const Tensors& fields, const std::vector<size_t>& inputs);

/// Whether the model predicts each token from those up to it alone, and yet the targets are those
/// very tokens, or else `ignored`. That is how Hugging Face's language models take their labels.
bool has_unshifted_labels(const ProbedOutput& output, const Pipeline& data, int64_t ignored);

/// Whether the target of each of some samples is one-hot, or a smoothed form of that.
bool has_one_hot_targets(const Pipeline& data);

/// Rejects the transforms if they give pixels of 0 to 1 to a model that scales them down again.
void require_one_rescaling(const Module& model, const Pipeline& data, const Setting& blamed);

}  // namespace tutti
