#pragma once

// The peak resident memory that a run's summary reports.

#include "dist/communicator.h"

namespace tutti {

/// The bytes that this process has resident now, and the most that it has had.
int64_t resident_memory();
int64_t peak_memory();

/// In bytes. All ranks call this together.
int64_t peak_memory_of_any_rank(Communicator& communicator);

}  // namespace tutti
