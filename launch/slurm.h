#pragma once

#include <filesystem>
#include <functional>

#include "core/options/option.h"
#include "io/run_folder.h"

namespace tutti {

/// The section `slurm`.
Option slurm_options();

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
void forget_endings(const RunFolder& folder);

/// Claims the config's run folder, has `prepare` write what the script needs there, submits it, and
/// prints sbatch's answer.
void submit_script(const Setting& config, const std::string& script,
                   const std::function<void()>& prepare,
                   const std::optional<SlurmArray>& array = {});

}  // namespace tutti
