#pragma once

// Finds out whether a model already gives probabilities, so that nothing takes those for logits.

#include <optional>
#include <string>

#include "autograd/module.h"
#include "models/losses/loss.h"

namespace tutti {

/// The form of each output, given the types of one sample's inputs. It follows from the steps after
/// the model's last weights, so training does not change it. Empty if the model refuses the inputs.
/// A form that `depends_on_data` is only a guess without `examples`, a batch of real inputs.
std::vector<OutputForm> find_output_forms(Module& model, const TensorTypes& sample,
                                          const Tensors& examples = {});

struct OutputRange {
  double least = 0;
  double greatest = 0;
};
/// How far an output can go, whatever the last weights are. One without a bound goes into the
/// thousands. Nothing if that cannot be told.
std::optional<OutputRange> find_output_range(Module& model, const TensorTypes& sample,
                                             size_t index);

/// What to keep of the forms, for use without the training set. Null unless one `depends_on_data`.
Setting record_of(const std::vector<OutputForm>& forms, const std::vector<std::string>& names);
/// The forms as a record has them, if there is one. The model may have lost outputs since.
std::vector<OutputForm> as_recorded(std::vector<OutputForm> forms,
                                    const std::vector<std::string>& names, const Setting& record);

/// The form under a loss whose key `from_logits` may say what the graph does not show.
OutputForm as_configured(OutputForm found, const Setting& loss);

/// The axis of classes where no key names it: that of a final softmax, the channels of a final
/// convolution, or else -1.
int usual_class_axis(const OutputForm& form);
/// Why a loss could read such an output in more than one way, with the keys that settle it.
std::optional<std::string> doubt_about(const OutputForm& form, const Setting& loss);

}  // namespace tutti
