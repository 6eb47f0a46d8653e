#pragma once

// What a sweep writes of itself before its trials run, and how it ranks them afterwards.

#include "io/run/sweep_folder.h"
#include "launch/experiments/run_view.h"

namespace tutti {

/// Takes the section `sweep`, and each trial's resolved config.
void write_sweep(const SweepFolder& folder, const Setting& sweep,
                 const std::vector<Setting>& trials);
/// The trials as they stand, best first.
std::vector<RunView> ranked_trials(const SweepFolder& folder);

}  // namespace tutti
