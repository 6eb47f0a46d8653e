#pragma once

#include "dist/communicator.h"
#include "io/run_history.h"

namespace tutti {

/// All ranks call this together, once their devices and libraries are loaded.
Environment survey_environment(Communicator& communicator, const Backend& backend);

}  // namespace tutti
