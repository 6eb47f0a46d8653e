#pragma once

// One run of `mpirun` or `srun` for `tutti launch`. supervisor.h restarts it after a failure.

#include <atomic>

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

/// An error that comes back word for word, with no progress in between, is not bad luck.
inline constexpr int kMostRepeats = 3;

/// How long to wait after so many failures in a row without progress. The first restart is
/// immediate.
double backoff_seconds(const Setting& launch, int idle_failures);

/// How another thread steers the attempt of one group of an elastic job.
struct GroupControl {
  int number = 0;
  std::string input;                   ///< For the command.
  std::atomic<bool> is_shown = false;  ///< Whether its messages speak for the job.
  std::atomic<bool> must_end = false;
};

/// Runs the command to its end, and leaves nothing of it on this host. Each rank's output goes to
/// its log in the run folder, and what it writes to standard error is shown as well.
///
/// A signal to stop is passed on, and a second ends the ranks at once. So does a frozen rank 0.
/// A group is told to stop by its coordinator, and its errors are left to the caller to show.
AttemptResult run_attempt(const Words& command, const RunFolder& folder, const Setting& config,
                          const GroupControl* group = nullptr);

}  // namespace tutti
