#pragma once

// Finds out whether a model's results depend on how its texts are padded.

#include "train/probes/probes.h"

namespace tutti {

/// Two lengths at which one padded text has different results, if the model takes two such.
std::optional<std::pair<int64_t, int64_t>> lengths_that_differ(const ProbedOutput& output,
                                                               const Pipeline& data);

/// The path of a batch norm whose statistics, in training, are of more values if the texts are
/// padded further. It does not see the masks of the built-in layers.
std::optional<std::string> batch_norm_over_places(Module& model, const Pipeline& data,
                                                  const std::vector<size_t>& inputs);

/// A token that the model looks for and that would change its result as padding, if it does not
/// look for the data's padding. That finds the fault in a model which takes only one length.
std::optional<int64_t> other_padding_token(const ProbedOutput& output, const Pipeline& data);

}  // namespace tutti
