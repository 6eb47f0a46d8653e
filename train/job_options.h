#pragma once

#include "core/options/option.h"

namespace tutti {

/// The declaration of a whole config.
const Option& job_options();

}  // namespace tutti
