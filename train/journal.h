#pragma once

#include "train/archive.h"
#include "train/ledger.h"
#include "train/reporter.h"
#include "train/stopwatch.h"
#include "train/time_sheet.h"

namespace tutti {

/// Turns the outcomes of steps into totals, warnings, progress and lines of metrics. All ranks make
/// each call together.
class Journal {
 public:
  /// Only rank 0 has the archive. `leads_replica` says whether this rank speaks for local outcomes.
  Journal(const Job& job, Communicator& communicator, bool leads_replica, const Ledger& ledger,
          const Archive* archive, Reporter& reporter);

  /// Throws once too many steps in a row were skipped.
  void enter(const StepOutcome& outcome);
  void enter(int64_t step, const Evaluation& evaluation) const;
  /// Keeps the time since the last step out of the speed.
  void skip_pause() { speed_.skip_pause(); }

  /// Writes where each rank's time has gone.
  void record_times() const;

  /// The totals of all replicas.
  const Ledger& ledger();
  /// What the summary says of the steps.
  Record summary(int64_t steps) const;

 private:
  void log(int64_t step, std::string_view split, const Record& metrics) const;
  double seconds() const;
  void count_skip(const StepOutcome& outcome);
  Progress progress(const StepOutcome& outcome) const;
  TimeSheet::Entry compare_times();
  void report(const StepOutcome& outcome);

  const Job& job_;
  Communicator& communicator_;
  bool leads_replica_;
  const Archive* archive_;
  Reporter& reporter_;
  std::vector<std::string> hosts_;
  double earlier_seconds_;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> recorded_at_;

  Ledger ledger_;
  Ledger unshared_;  ///< What only this replica knows so far.
  Speedometer speed_;
  TimeSheet times_;
  std::optional<double> first_step_unix_time_;
};

}  // namespace tutti
