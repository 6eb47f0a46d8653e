#pragma once

#include <memory>

#include "dist/communicator.h"

namespace tutti {

/// Starts MPI, and returns a communicator over all its ranks, for buffers on the host.
std::unique_ptr<Communicator> join_mpi_job();

}  // namespace tutti
