#pragma once

#include "core/options/option.h"

namespace tutti {

/// Every key of a config: the job's own, then those that say how it is started and watched.
const Option& config_options();

}  // namespace tutti
