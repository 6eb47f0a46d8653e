#pragma once

#include <optional>

#include "core/options/option.h"
#include "core/profile.h"
#include "dist/communicator.h"
#include "io/run_folder.h"
#include "train/reporter.h"

namespace tutti {

/// The `profile` section.
Option profile_options();
/// Rejects steps that are out of order, or that a run of so many will not reach.
void check_profile(const Setting& profile, int64_t steps);

/// Profiles the steps that a job's `profile` section names. All ranks make the same calls.
class Profiler {
 public:
  Profiler(const Setting& config, RunFolder folder, Communicator& hosts, Backend& backend,
           Reporter& reporter);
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
  const Setting& config_;
  RunFolder folder_;
  Communicator& hosts_;
  Backend& backend_;
  Reporter& reporter_;
  std::optional<Timed> step_;
  int64_t profiled_steps_ = 0;
  bool has_begun_ = false;
};

}  // namespace tutti
