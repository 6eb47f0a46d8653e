#pragma once

// Fits the mean and the standard deviation of the transform `standardize` to the training set.

#include <cstdint>

#include "io/data/pipeline.h"

namespace tutti {

/// Whether a transform is a `standardize` that lacks its numbers.
bool awaits_fitting(const Setting& step);
/// Such a transform with the numbers of what a pipeline gives, or of evenly spaced samples if there
/// are very many. Bad samples are left out.
Setting fit_standardization(Setting step, const Pipeline& data);

}  // namespace tutti
