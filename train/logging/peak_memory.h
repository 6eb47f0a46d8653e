#pragma once

// The peak resident memory that a run's summary reports.

#include "dist/communicator.h"

namespace tutti {

/// In bytes. All ranks call this together.
int64_t peak_memory_of_any_rank(Communicator& communicator);

}  // namespace tutti
