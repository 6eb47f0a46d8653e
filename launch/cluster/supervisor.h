#pragma once

// Fault tolerance: the restart loop of `tutti launch`, comparable to `torchrun`. An elastic job
// goes on to group_supervisor.h.

#include "core/options/option.h"
#include "io/run/reporter.h"
#include "launch/cluster/attempt.h"
#include "launch/cluster/mpirun_command.h"

namespace tutti {

/// Fills the hosts in order with up to `ranks`, within their slots, which must be set.
Placements place_ranks(const std::vector<const Host*>& hosts, int ranks);

/// Checks the hosts, starts the job on them, and starts it again after each failure until it ends
/// or is given up. Without `ranks`, it takes every slot.
ExitStatus supervise(Setting config, Hosts hosts, std::optional<int> ranks, Reporter& reporter);

}  // namespace tutti
