#pragma once

// Splits step time into computing, data loading and communication, and detects stragglers.

#include <optional>
#include <vector>

#include "train/step/step_outcome.h"

namespace tutti {

/// Where the ranks' time goes, from one report to the next.
class StepTimer {
 public:
  /// One rank's means over the steps since the last report.
  struct Entry {
    double compute_seconds = 0;
    double data_seconds = 0;
    double network_seconds = 0;
    double bytes_sent = 0;
  };
  struct Straggler {
    int rank;
    double factor;  ///< Its time for computing and loading, over the median of the others'.
    bool waits_for_data;
  };

  void enter(const StepCost& cost);
  /// Adds a wait for the other ranks that was not part of a step.
  void enter_wait(double seconds) { total_.network_seconds += seconds; }
  /// This rank's entry, after which the totals are reset.
  Entry close();

  /// Takes all ranks' entries of a report. Returns a rank that has now been the slowest, by far, in
  /// several reports in a row, once for each such run.
  std::optional<Straggler> judge(const std::vector<Entry>& ranks);
  /// Each rank's means over all the reports that were judged.
  const std::vector<Entry>& so_far() const { return so_far_; }

 private:
  Entry total_;
  int64_t steps_ = 0;
  int64_t closed_steps_ = 0;  ///< Of the last entry.
  std::vector<Entry> so_far_;
  int64_t judged_steps_ = 0;

  struct Suspicion {
    int rank = -1;
    int reports = 0;
    double lost_seconds = 0;
    bool is_told = false;
  } suspicion_;
};

/// The mean over the ranks.
StepTimer::Entry mean_of(const std::vector<StepTimer::Entry>& ranks);

}  // namespace tutti
