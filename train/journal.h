#pragma once

#include "train/archive.h"
#include "train/divergence.h"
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
  Journal(const Job& job, Communicator& communicator, bool leads_replica, const Counters& counters,
          const Archive* archive, Reporter& reporter);

  /// Throws a `DivergenceError` once too many steps were skipped. If only a replica knows of that,
  /// it `has_failed`, and all throw at the next `throw_any_failure` or `ledger`.
  void enter(const StepOutcome& outcome);
  bool has_failed() const { return failure_.has_value(); }
  void throw_any_failure() const;
  void enter(int64_t step, const Evaluation& evaluation) const;
  /// Keeps the time since the last step out of the speed.
  void skip_pause() { speed_.skip_pause(); }

  void record_confusion(int64_t step, const Evaluation& evaluation) const;
  /// Writes where each rank's time has gone.
  void record_times() const;

  /// The totals of all replicas.
  const Ledger& ledger();
  /// Those and the detector's, for a checkpoint.
  Counters counters();
  int64_t healthy_step() const { return detector_.healthy_step(); }
  /// Throws a `DivergenceError` unless the weights that the run ends with are fit to export.
  void check_result(int64_t steps, const Variables& weights);
  /// What the summary says of the steps.
  Record summary(int64_t steps) const;

 private:
  void log(int64_t step, std::string_view split, const Record& metrics) const;
  double seconds() const;
  void report_skip(const StepOutcome& outcome);
  void share_skips(double elsewhere);
  Progress progress(const StepOutcome& outcome) const;
  TimeSheet::Entry compare_times();
  void report(const StepOutcome& outcome);

  const Job& job_;
  Communicator& communicator_;
  bool leads_replica_;
  const Archive* archive_;
  Reporter& reporter_;
  std::vector<std::string> hosts_;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> recorded_at_;

  Ledger ledger_;
  double earlier_seconds_;
  Ledger unshared_;  ///< What only this replica knows so far.
  DivergenceDetector detector_;
  std::string unshared_skip_;  ///< The first of this replica's, for rank 0 to show.
  std::optional<std::string> failure_;
  Speedometer speed_;
  TimeSheet times_;
  std::optional<double> first_step_unix_time_;
};

}  // namespace tutti
