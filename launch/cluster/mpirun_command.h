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

/// How the ranks of one group of an elastic job differ from a whole job's.
struct GroupStart {
  int number;
  bool shares_host;  ///< With another group, whose ranks would be bound to the same cores.
};

/// The mpirun command, up to the program, that starts these ranks with their binding and interface.
/// What the command line cannot say, it writes to a file in the run folder. A group's first rank
/// gets mpirun's standard input.
Words mpirun_command(const Placements& placements, Setting config, const RunFolder& folder,
                     const std::optional<GroupStart>& group = std::nullopt);

}  // namespace tutti
