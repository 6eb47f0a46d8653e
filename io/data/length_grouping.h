#pragma once

// Batches of samples of like length need little padding. But where length tells of the target, as
// it does of spam, each such batch is mostly of one class, and the model learns worse.

#include "io/data/dataset/dataset.h"

namespace tutti {

/// The factor by which batches of one padded length each would raise the variance of a batch's mean
/// target, over that of shuffled ones. Surveys call it the design effect of cluster sampling.
double design_effect_of_lengths(const Dataset& data, int64_t batch_size);

}  // namespace tutti
