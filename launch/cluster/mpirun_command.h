#pragma once

// The command line that starts a job's ranks, in the dialect of Open MPI or of MPICH's Hydra.

#include "io/run/run_folder.h"
#include "launch/cluster/hosts.h"

namespace tutti {

/// So many consecutive ranks on a host.
struct Placement {
  const Host* host;
  int ranks;
};
using Placements = std::vector<Placement>;

/// The mpirun command, up to the program, that starts these ranks with their binding and interface.
/// What the command line cannot say, it writes to a file in the run folder.
Words mpirun_command(const Placements& placements, const Setting& config, const RunFolder& folder);

}  // namespace tutti
