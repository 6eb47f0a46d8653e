#pragma once

// One run of `mpirun` for `tutti launch`. supervisor.h restarts it after a failure.

#include "core/options/setting.h"
#include "io/run/run_folder.h"
#include "launch/cluster/child_process.h"

namespace tutti {

/// Starts the line of standard output on which a launched rank 0 names the host at fault.
inline constexpr std::string_view kBlamePrefix = "blaming ";
/// The line that it prints twice a second, since no other rank may be there to see it freeze.
inline constexpr std::string_view kHeartbeat = "alive";

struct AttemptResult {
  int status = 1;
  std::string error;             ///< The first that a rank showed.
  std::string culprit;           ///< The host that rank 0 blamed for it, if any.
  std::optional<int> dead_rank;  ///< The one that mpirun saw a signal end, if any.
};

/// Runs the command to its end, and leaves nothing of it on this host. Each rank's output goes to
/// its log in the run folder, and what it writes to standard error is shown as well.
///
/// A signal to stop is passed on, and a second ends the ranks at once. So does a frozen rank 0.
AttemptResult run_attempt(const Words& command, const RunFolder& folder, const Setting& config);

}  // namespace tutti
