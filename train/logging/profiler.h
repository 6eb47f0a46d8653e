#pragma once

// The training profiler: tables of time per kernel against the roofline, and a Chrome trace of all
// ranks.

#include <optional>

#include "core/base/profile.h"
#include "dist/communicator.h"
#include "io/run/reporter.h"
#include "io/run/run_folder.h"

namespace tutti {

/// From the section `profile`. Steps count from 1, as in the log.
struct ProfiledSteps {
  int64_t first;
  int64_t last;
};

/// Profiles the steps that a job's `profile` section names. All ranks make the same calls.
class Profiler {
 public:
  Profiler(std::optional<ProfiledSteps> steps, RunFolder folder, Communicator& hosts,
           Backend& backend, Reporter& reporter);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Steps count from 1, as in the log.
  void before_step(int64_t step);
  /// Leaves what comes before the next step out of the profile.
  void pause();
  /// If steps have been profiled, writes the trace and prints rank 0's tables.
  void finish();

 private:
  std::optional<ProfiledSteps> steps_;
  RunFolder folder_;
  Communicator& hosts_;
  Backend& backend_;
  Reporter& reporter_;
  std::optional<Timed> step_;
  int64_t profiled_steps_ = 0;
  bool has_begun_ = false;
};

}  // namespace tutti
