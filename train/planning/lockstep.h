#pragma once

// Decides whether NCCL's collectives may be captured in CUDA graphs.

#include "train/step/step_plan.h"

namespace tutti {

/// Whether all ranks would capture and replay the programs that hold collectives at the same steps.
///
/// A rank has a program for each shape of its micro-batch. But a short batch may change the shape
/// on some ranks only, which then compile a new program while the others replay their old one.
bool ranks_run_alike(const StepPlan& plan, int ranks);

}  // namespace tutti
