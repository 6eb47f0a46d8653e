#pragma once

// A run folder's status.json, which the launcher and `tutti status` read.

#include <optional>
#include <string>

#include "io/run/run_folder.h"

namespace tutti {

/// What a run's rank 0 last wrote of its state. One that was killed still says "running".
struct RunStatus {
  std::string state;  ///< "running", "finished", "stopped" or "failed".
  int64_t step = 0;
  std::string message;  ///< Why it stopped or failed.
  std::string host;     ///< The one to blame for a failure, if any.

  /// A failure to write is ignored: the status is only informative, and no reason to lose a run.
  void write(const RunFolder& folder) const;
  static std::optional<RunStatus> read(const RunFolder& folder);
};

}  // namespace tutti
