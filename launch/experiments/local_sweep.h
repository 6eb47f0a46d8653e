#pragma once

// Runs a hyperparameter sweep without Slurm, with each trial as a child process.

#include "io/run/reporter.h"
#include "launch/experiments/sweep_record.h"

namespace tutti {

enum class SweepEnding : uint8_t { done, stopped, all_failed };

/// Runs or resumes trials on this host, each with so many ranks and with its part of the cores and
/// GPUs, until all have ended or the sweep is told to stop.
SweepEnding run_trials(const SweepFolder& folder, const std::vector<Setting>& trials, int parallel,
                       int ranks, Reporter& reporter);

}  // namespace tutti
