#pragma once

#include "core/options/option.h"
#include "launch/supervisor/attempt.h"
#include "train/reporter.h"

namespace tutti {

/// The section `launch`.
Option launch_options();

/// Fills the hosts in order with up to `ranks`, within their slots, which must be set.
Placements place_ranks(const std::vector<const Host*>& hosts, int ranks);

/// Checks the hosts, starts the job on them, and starts it again after each failure until it ends
/// or is given up. Without `ranks`, it takes every slot.
ExitStatus supervise(Setting config, Hosts hosts, std::optional<int> ranks, Reporter& reporter);

}  // namespace tutti
