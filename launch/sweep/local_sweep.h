#pragma once

#include "launch/sweep/sweep_folder.h"
#include "train/reporter.h"

namespace tutti {

enum class SweepEnding : uint8_t { done, stopped, all_failed };

/// Runs or resumes trials on this host, each with so many ranks and with its share of the cores
/// and GPUs, until all have ended or the sweep is told to stop.
SweepEnding run_trials(const SweepFolder& folder, const std::vector<Setting>& trials, int parallel,
                       int ranks, Reporter& reporter);

}  // namespace tutti
