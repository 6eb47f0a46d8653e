#pragma once

// The fallback for GPUs that cannot use NCCL: collectives through pinned host memory.

#include "dist/communicator.h"

namespace tutti {

/// Carries a device's tensors over a communicator for the host's, through staging memory. Only
/// `wait` blocks, so the device computes on while a transfer is copied out and is in flight.
///
/// All ranks call this together. `host` must outlive the result, and stays free for other use.
std::unique_ptr<Communicator> staged_communicator(Communicator& host, Backend& backend);

}  // namespace tutti
