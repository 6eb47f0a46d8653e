#pragma once

// What `train` and `check` tell their user before the first step.

#include "io/run/reporter.h"
#include "train/step/train_step.h"

namespace tutti {

/// The fewest samples of a full batch over which a batch norm takes its statistics.
int64_t samples_of_batch_norm(const StepPlan& plan, int ranks);

/// Says how the batch is cut, and gives the warnings, with its own of what will train badly or not
/// at all.
void report_plan(const TrainStep& step, int ranks, const std::vector<std::string>& warnings,
                 Reporter& reporter);

}  // namespace tutti
