#pragma once

#include <chrono>
#include <map>
#include <string>

#include "train/train_step.h"

namespace tutti {

/// The running totals of a run. They are checkpointed, so a resumed run reports what an
/// uninterrupted one would have.
struct Ledger {
  double planned_steps = 0;
  std::vector<LossTotal> losses;  ///< Of each objective, since the last report.
  double skipped_steps = 0;
  double bytes_sent = 0;
  double timed_samples = 0;  ///< Of the steps that count towards the speed.
  double timed_seconds = 0;
  double seconds = 0;  ///< On the wall, from the first step of each start.

  static Ledger from_counters(const Counters& counters, size_t objectives);
  Counters counters() const;

  void enter(const StepOutcome& outcome);
};

/// Measures the speed of training steps, loading and waiting for other ranks included.
class Speedometer {
 public:
  /// The first steps of a process pay for page faults and connections.
  static constexpr int kWarmUpSteps = 4;

  /// Adds a step to the ledger, once the warm-up is over.
  void count_step(int64_t samples, Clock::time_point ended, Ledger& ledger);
  /// Leaves out the time since the last step: an evaluation's, or a checkpoint's.
  void skip_pause() { last_ = Clock::now(); }
  /// Over the whole run, or over the warm-up if there is nothing else.
  double samples_per_second(const Ledger& ledger) const;

 private:
  Clock::time_point last_ = Clock::now();
  int warm_up_steps_ = 0;
  Ledger warm_up_;
};

}  // namespace tutti
