#pragma once

// What all ranks settle before a job's step is built: where the weights come from, how the frozen
// ones are held, and how the step fits into memory. All ranks make each call together.

#include "io/run/reporter.h"
#include "train/planning/memory_fit.h"

namespace tutti {

/// Makes `model.weights` the source of the model on rank 0, and with `is_sharded` on all ranks if
/// they see the same file. Returns whether all ranks then have the same sources.
bool load_pretrained(const Task& task, bool is_sharded, Communicator& communicator,
                     Reporter& reporter);

/// Applies `model.frozen_type`, going by rank 0's sources.
void encode_frozen_weights(const Task& task, Communicator& communicator);

/// The config's budget, where the device has so many bytes. It is that of the rank with least.
MemoryBudget agreed_budget(MemoryBudget budget, int64_t device_bytes, Communicator& communicator);

/// Rank 0's choice, where the budget leaves one.
StepConfig agreed_step(const StepPlan& plan, const MemoryFit& fit, Communicator& communicator,
                       Reporter& reporter);

/// Autotunes the step's kernels on rank 0, and gives all ranks its choices.
void agree_on_tuning(const StepPlan& plan, const Cluster& cluster, Backend& backend,
                     Communicator& communicator);

}  // namespace tutti
