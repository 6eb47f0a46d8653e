#pragma once

// Collects the hardware and the library versions that a run records in environment.jsonl.

#include "dist/communicator.h"
#include "io/run/run_history.h"

namespace tutti {

/// All ranks call this together, once their devices and libraries are loaded.
Environment survey_environment(Communicator& communicator, const Backend& backend);

}  // namespace tutti
