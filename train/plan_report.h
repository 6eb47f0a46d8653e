#pragma once

// What `train` and `check` tell their user before the first step.

#include "train/reporter.h"
#include "train/train_step.h"

namespace tutti {

/// Says how the batch is cut, and warns of what will train badly or not at all.
void report_plan(const Job& job, const TrainStep& step, int ranks, Reporter& reporter);

}  // namespace tutti
