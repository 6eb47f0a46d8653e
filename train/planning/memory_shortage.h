#pragma once

// Turns a GPU's out-of-memory (OOM) error into advice on gradient accumulation.

#include "dist/topology.h"
#include "train/step/step_plan.h"

namespace tutti {

/// The device memory that a rank's micro-batches take while they wait for their programs.
size_t upload_bytes(const StepPlan& plan, int ranks);

/// For a job whose step does not fit its device: what it needs, what is free, and the least
/// `train.accumulate` that would fit. It compiles steps but runs none, and sends nothing. The
/// job's own step must be gone, and its model is moved to the host.
std::string explain_memory_shortage(const StepPlan& plan, const Topology& topology,
                                    Backend& backend);

}  // namespace tutti
