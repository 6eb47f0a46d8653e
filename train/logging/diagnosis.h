#pragma once

// Explains a NaN or an infinity in the loss or the gradients, for warnings and errors.

#include <optional>
#include <string>

#include "train/step/step_outcome.h"
#include "train/step/step_plan.h"

namespace tutti {

inline constexpr std::string_view kDivergenceAdvice =
    "lower optimizer.lr or set train.clip_norm, and the run will go on from before it diverged";

/// Names the first sample of a step's batch that holds a number which is not finite.
std::optional<std::string> find_non_finite_sample(const StepPlan& plan, int64_t step);

/// Why a step was skipped, as far as its outcome and its samples tell.
std::string explain_skip(const StepPlan& plan, const StepOutcome& outcome);

/// Why the loss over an evaluation set is not finite.
std::string explain_evaluation_loss(const Pipeline& data);

}  // namespace tutti
