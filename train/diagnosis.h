#pragma once

#include <string>

#include "train/train_step.h"

namespace tutti {

/// Why a step was skipped, as far as its outcome and its samples tell.
std::string explain_skip(const Job& job, const StepOutcome& outcome);

}  // namespace tutti
