#pragma once

// The launcher of an elastic job. It keeps the run folder and the coordinator, starts each replica
// group as a job of its own, and starts a lost one again while the others train.

#include "io/run/reporter.h"
#include "launch/cluster/seating.h"

namespace tutti {

/// The first placement is on this host.
ExitStatus supervise_groups(const Setting& config, const Placements& placements,
                            RankStarter starter, Reporter& reporter);

}  // namespace tutti
