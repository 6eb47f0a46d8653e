#pragma once

// The `Communicator` on MPI, which `join_job` gives under `mpirun` or `srun`.

#include <memory>

#include "dist/communicator.h"

namespace tutti {

/// Starts MPI, and returns a communicator over all its ranks, for buffers on the host.
std::unique_ptr<Communicator> join_mpi_job();

/// Whether this build links to Open MPI, and not to MPICH or a relative such as Intel's or Cray's.
bool is_open_mpi();

/// What `srun --mpi` must be for this build's ranks to find each other.
std::string_view slurm_mpi_plugin();

/// As in "Open MPI v4.1.4". It does not start MPI.
std::string mpi_version();

}  // namespace tutti
