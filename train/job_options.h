#pragma once

// The config keys of a training job. launch/config/config_options.h adds those for launching it.

#include "core/options/option.h"

namespace tutti {

/// The declaration of a whole config.
const Option& job_options();

/// The `defining_settings` of a resolved config. How a job is launched is no part of them.
std::map<std::string, std::string> defining_job_settings(const Setting& config);

}  // namespace tutti
