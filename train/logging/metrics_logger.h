#pragma once

// Turns the outcomes of steps and evaluations into totals, warnings, progress and lines of metrics.

#include <cmath>

#include "dist/communicator.h"
#include "io/run/reporter.h"
#include "train/eval/evaluator.h"
#include "train/logging/divergence.h"
#include "train/logging/run_log.h"
#include "train/logging/step_timer.h"
#include "train/logging/throughput.h"

namespace tutti {

/// All ranks make each call together.
class MetricsLogger {
 public:
  struct Rank {
    Communicator& communicator;
    bool leads_replica;  ///< Whether it reports the steps that its replica takes alone.
    const RunLog* log;   ///< Only rank 0 has one.
    Reporter& reporter;
    bool has_writer = true;  ///< Whether rank 0 has a log. In an elastic job it may lack one.
  };

  /// Reports at every so many steps. The plan must outlive this.
  MetricsLogger(const StepPlan& plan, int64_t every, const RunState& resumed, const Rank& rank);

  /// Throws a `DivergenceError` once too many steps were skipped. If only a replica knows of that,
  /// it `has_failed`, and all throw at the next `throw_any_failure` or `reduced_totals`.
  void log_step(const StepOutcome& outcome);
  /// Makes a report due for the steps since the last one, since the run ends early.
  void end_after(int64_t steps);
  /// Makes the report that is due after that, or that `log_step` owes if it has lost ranks.
  void report_if_due();
  bool has_failed() const { return failure_.has_value(); }
  void throw_any_failure() const;
  void log_evaluation(int64_t step, const Evaluation& evaluation, const Pipeline& data);
  /// Keeps the time since the last step out of the throughput.
  void skip_pause() { speed_.skip_pause(); }

  void record_confusion(int64_t step, const Evaluation& evaluation) const;
  /// Writes where each rank's time has gone.
  void record_times() const;

  /// The totals of all replicas.
  const RunTotals& reduced_totals();
  const DivergenceState& divergence() const { return detector_.state(); }
  /// Throws a `DivergenceError` unless the weights that the run ends with are fit to export.
  void check_result(int64_t steps, const Variables& weights);
  /// What the summary says of the steps.
  Json summary(int64_t steps) const;

  // In an elastic job every rank keeps the lines that rank 0 may not have written.

  /// What a newcomer needs, to go on as this logger would. Each rank calls these two on its own.
  Json handover() const;
  void adopt(const Json& handover);
  /// The last step whose lines are known to be written.
  int64_t written_until(int64_t steps_done) const;
  /// Goes on with other ranks. A log that is new gets the lines after that step.
  void regroup(const Rank& rank);

 private:
  /// What a report says of its last step.
  struct DueReport {
    int64_t steps_done;
    double learning_rate;
    double gradient_norm;
  };
  struct Line {
    int64_t step;
    std::string split;
    std::string json;
  };

  void log(int64_t step, std::string_view split, const Json& metrics);
  double seconds() const;
  void report_skip(const StepOutcome& outcome);
  void gather_skips(int64_t elsewhere);
  Progress progress(int64_t done, double learning_rate) const;
  StepTimer::Entry compare_times();

  const StepPlan& plan_;
  int64_t every_;
  Communicator* communicator_;
  bool leads_replica_;
  const RunLog* log_;
  bool has_writer_ = true;
  Reporter& reporter_;
  std::vector<std::string> hosts_;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> recorded_at_;

  RunTotals totals_;
  double earlier_seconds_;
  RunTotals unshared_;  ///< What only this replica knows so far.
  DivergenceDetector detector_;
  std::string unshared_skip_;  ///< The first of this replica's, for rank 0 to show.
  std::optional<std::string> failure_;
  DueReport latest_{0, NAN, NAN};
  std::optional<DueReport> due_;
  std::vector<Line> backlog_;
  ThroughputMeter speed_;
  StepTimer times_;
  std::optional<double> first_step_unix_time_;
};

}  // namespace tutti
