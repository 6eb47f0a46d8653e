#pragma once

#include "core/options/registry.h"

namespace tutti {

/// The learning rate as a function of the step alone, so a resumed run needs no state for it.
class Schedule {
 public:
  struct Run {
    double learning_rate;  ///< The optimiser's.
    int64_t steps;
    int64_t steps_per_epoch;
  };

  virtual ~Schedule() = default;

  /// Steps count from 0. Warm-up rises in a line that reaches the full rate at its last step.
  double rate(int64_t step) const;

  /// The options that every schedule has, followed by its own.
  static Options options(const Options& own = {});

 protected:
  Schedule(const Setting& settings, const Run& run);

  /// The rate before warm-up and the floor are applied.
  virtual double curve(int64_t step) const = 0;

  const Run& run() const { return run_; }
  int64_t warmup_steps() const { return warmup_steps_; }
  double min_rate() const { return min_rate_; }

 private:
  Run run_;
  int64_t warmup_steps_;
  double min_rate_;
};

/// The choices for `schedule`.
Registry<Schedule, const Schedule::Run&>& schedules();

}  // namespace tutti
