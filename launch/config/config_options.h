#pragma once

// The schema of a whole config file: train/job_options.h plus the sections for launching, health
// checks, Slurm and sweeps.

#include "core/options/option.h"

namespace tutti {

/// Every key of a config: the job's own, then those that say how it is started and watched.
const Option& config_options();

// Two of its sections.
Option launch_options();
Option slurm_options();

inline constexpr int64_t kMostTrials = 10'000;  ///< Of a sweep.

}  // namespace tutti
