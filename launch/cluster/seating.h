#pragma once

// Where the groups of an elastic job go: which ranks of which hosts form each, the command that
// starts one, and the address at which they find the launcher.

#include "dist/elastic/coordinator.h"
#include "dist/elastic/mesh.h"
#include "launch/cluster/mpirun_command.h"

namespace tutti {

/// What starts a group's ranks.
enum class RankStarter : bool { mpirun, srun };

struct PlacedSeat {
  Seat seat;
  Placements placements;
};

/// Cuts the placed ranks into groups, as `sync.group` says. Throws an `InputError` if the config
/// does not suit an elastic job.
std::vector<PlacedSeat> seat_groups(const Setting& config, const Placements& placements);

/// Up to the program.
Words start_command(const PlacedSeat& placed, RankStarter starter, const Setting& config,
                    const RunFolder& folder);

/// Loopback, unless the job spans hosts or the config names an interface.
std::string listening_address(const Setting& config, const Placements& placements);

/// Loads the module. Throws an `InputError` if this build has none.
Mesh::Factory& mesh_factory();

}  // namespace tutti
