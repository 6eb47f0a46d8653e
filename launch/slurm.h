#pragma once

#include <filesystem>

#include "core/options/option.h"

namespace tutti {

/// The section `slurm`.
Option slurm_options();

/// The sbatch script for a resolved config. It is to be submitted from the run folder, as
/// `RunFolder::slurm_script`, beside the config as `RunFolder::slurm_config`.
std::string sbatch_script(const Setting& config, const std::filesystem::path& program,
                          const std::filesystem::path& working_folder);

}  // namespace tutti
