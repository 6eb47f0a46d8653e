#pragma once

// The `Communicator` on NCCL, for GPUs. device_link.h decides whether a job can use it.

#include "dist/nccl/library.h"

namespace tutti {

/// Collectives on a device's tensors, by NCCL. All ranks call this together. They find each other
/// through `host`, which must outlive the result, as the result must outlive its programs.
///
/// Collectives run on a stream of their own, and not even `wait` blocks. A failure or a missed
/// deadline therefore aborts them, which lets the host's wait for the device return with wrong
/// results. So `poll`, which throws from then on, must come between such a wait and their use.
///
/// NCCL lets collectives be captured only if all ranks capture and replay at the same points.
/// `ranks_run_alike` promises that. `bytes_sent` does not count replays.
std::unique_ptr<Communicator> nccl_communicator(Communicator& host, Backend& backend,
                                                std::shared_ptr<Nccl> nccl, bool ranks_run_alike);

}  // namespace tutti
