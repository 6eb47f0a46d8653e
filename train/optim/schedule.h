#pragma once

// Learning-rate schedules (step, cosine, linear, one-cycle, reduce on plateau), with linear
// warm-up.

#include "core/options/registry.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The learning rate as a function of the step, and of the plateaus that evaluation has met.
class Schedule {
 public:
  struct Run {
    double learning_rate;  ///< The optimiser's.
    int64_t steps;
    int64_t steps_per_epoch;
  };

  /// When the monitored metric counts as stuck, as for PyTorch's `ReduceLROnPlateau`.
  struct Plateau {
    int64_t patience;  ///< Evaluations without a gain that may pass before a plateau.
    double threshold;  ///< The least gain, as a fraction of the best value.
  };

  virtual ~Schedule() = default;

  /// Steps count from 0. Warm-up rises in a line that reaches the full rate at its last step.
  double rate(int64_t step, int64_t plateaus = 0) const;
  /// The rate without warm-up. train/step/updater.cpp applies the warm-up by the count of updates,
  /// so that skipped steps do not use it up.
  double full_rate(int64_t step, int64_t plateaus) const;
  int64_t warmup_steps() const { return warmup_steps_; }
  virtual std::optional<Plateau> plateau() const { return std::nullopt; }

 protected:
  Schedule(const Setting& settings, const Run& run);

  /// The rate before warm-up and the floor are applied.
  virtual double curve(int64_t step, int64_t plateaus) const = 0;
  /// How much of the run after warm-up lies before a step: from 0 to nearly 1.
  double fraction_done(int64_t step) const;

  const Run& run() const { return run_; }
  double min_rate() const { return min_rate_; }

 private:
  Run run_;
  int64_t warmup_steps_;
  double min_rate_;
};

/// The choices for `schedule`.
Registry<Schedule, const Schedule::Run&>& schedules();

}  // namespace tutti
#pragma GCC visibility pop
