#pragma once

// The command line that starts a job's ranks, in the dialect of Open MPI or of MPICH's Hydra.

#include <optional>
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
/// What the command line cannot say, it writes to a file in the run folder. The ranks of a `group`
/// of an elastic job bind themselves, and the first gets mpirun's standard input.
Words mpirun_command(const Placements& placements, Setting config, const RunFolder& folder,
                     std::optional<int> group = std::nullopt);

}  // namespace tutti
