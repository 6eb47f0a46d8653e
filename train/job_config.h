#pragma once

// Fills each part's typed config from a whole resolved one, and rejects keys that do not go
// together. Below this folder, nothing looks up a job's keys by name.

#include "train/eval/early_stopping.h"
#include "train/logging/profiler.h"
#include "train/logging/run_log.h"
#include "train/planning/memory_fit.h"
#include "train/state/checkpointer.h"

namespace tutti {

StepConfig read_step_config(const Setting& config, const Sampler& sampler);
/// Unless it is given, it has no bytes yet.
MemoryBudget read_memory_budget(const Setting& config);
EvalConfig read_eval_config(const Setting& config);
/// `evaluation` is null without an evaluation set.
EarlyStoppingConfig read_early_stopping_config(const Setting& config, const Task& task,
                                               const Metrics& metrics, const Schedule& schedule,
                                               const Pipeline* evaluation);
CheckpointConfig read_checkpoint_config(const Setting& config);
LogConfig read_log_config(const Setting& config);
std::optional<ProfiledSteps> read_profiled_steps(const Setting& config, int64_t steps);

}  // namespace tutti
