#pragma once

// Pictures of the augmented training images, for `tutti check --preview` and `log.inputs`.

#include "train/logging/run_log.h"
#include "train/step/step_plan.h"

namespace tutti {

/// A PNG file of the first batch's first images, as they are augmented, each beside any mask. The
/// samples are floats [C, H, W].
std::string preview_png(const StepPlan& plan, int most_images);

/// Logs such a picture as the sample of step 0, if the data is images.
void log_inputs(const StepPlan& plan, const RunLog& log);

}  // namespace tutti
