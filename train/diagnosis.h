#pragma once

#include <string>

#include "train/train_step.h"

namespace tutti {

/// Why a step was skipped, as far as its outcome and its samples tell.
std::string explain_skip(const Job& job, const StepOutcome& outcome);

/// Why the loss over the first so many samples of an evaluation set is not finite.
std::string explain_evaluation_loss(const Pipeline& data, int64_t samples);

}  // namespace tutti
