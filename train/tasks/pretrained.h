#pragma once

// The keys of `model` that fine-tuning uses.

#include "autograd/module.h"
#include "core/options/setting.h"
#include "io/run/reporter.h"

namespace tutti {

/// Freezes the parameters that `freeze` names, but for those of `train`.
void freeze_parameters(const Module& model, const Setting& settings);

/// Overwrites the model's state with the tensors of the same names in `weights`, if that is given.
/// Rejects a tensor that either side lacks or has in another shape, unless `skip_weights` names it,
/// and then changes nothing.
void load_weights(const Module& model, const Setting& settings, Reporter& reporter);

}  // namespace tutti
