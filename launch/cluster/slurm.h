#pragma once

// Writes and submits Slurm batch scripts, for `tutti submit` and `tutti sweep --slurm`.

#include <filesystem>
#include <functional>

#include "core/options/option.h"
#include "io/run/run_folder.h"
#include "launch/cluster/seating.h"

namespace tutti {

/// A sweep's trials as the tasks of a job array, or of several if Slurm allows none so large.
struct SlurmArray {
  int64_t trials;
  std::optional<int64_t> most_parallel;
};

/// The sbatch script for a resolved config. It is to be submitted from the run folder, as
/// `RunFolder::slurm_script`, beside the config as `RunFolder::slurm_config`. For an array, that
/// folder is a `SweepFolder` instead.
std::string sbatch_script(const Setting& config, const std::filesystem::path& program,
                          const std::filesystem::path& working_folder,
                          const std::optional<SlurmArray>& array = {});

/// Removes an old request to stop, and the count of failures.
void clear_stop_and_failures(const RunFolder& folder);

/// Claims the config's run folder, has `prepare` write what the script needs there, submits it, and
/// prints sbatch's answer.
void submit_script(const Setting& config, const std::string& script,
                   const std::function<void()>& prepare,
                   const std::optional<SlurmArray>& array = {});

/// The nodes of the Slurm job that this process is the script of, with this one first.
Hosts allocated_hosts(const Setting& config);
/// What `slurm.launcher` comes to there.
RankStarter allocated_starter(const Setting& config);

}  // namespace tutti
