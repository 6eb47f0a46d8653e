#pragma once

// Samples a second, with loading and waiting for other ranks included.

#include <array>
#include <utility>
#include "core/base/stopwatch.h"
#include "io/checkpoint/run_state.h"

namespace tutti {

class ThroughputMeter {
 public:
  /// Adds a step to the totals, once the process has warmed up.
  void count_step(int64_t samples, int64_t tokens, Clock::time_point ended, RunTotals& totals) {
    const bool is_warm = warm_up_steps_ == kWarmUpSteps;
    if (!is_warm) ++warm_up_steps_;
    lengths_[is_warm ? 1 : 0].samples += samples;
    lengths_[is_warm ? 1 : 0].tokens += tokens;
    RunTotals& counted = is_warm ? totals : warm_up_;
    counted.timed_samples += samples;
    counted.timed_seconds +=
        std::chrono::duration<double>(ended - std::exchange(last_, ended)).count();
  }

  /// Leaves out the time since the last step: an evaluation's, or a checkpoint's.
  void skip_pause() { last_ = Clock::now(); }

  /// Over the whole run, or over the warm-up if there is nothing else.
  double samples_per_second(const RunTotals& totals) const {
    const RunTotals& counted = totals.timed_seconds > 0 ? totals : warm_up_;
    return static_cast<double>(counted.timed_samples) / counted.timed_seconds;
  }

  /// The same for text, and else 0. A resumed run goes by the lengths that it has seen itself.
  double tokens_per_second(const RunTotals& totals) const {
    const auto [samples, tokens] = lengths_[lengths_[1].samples > 0 ? 1 : 0];
    return tokens == 0 ? 0
                       : samples_per_second(totals) * static_cast<double>(tokens) /
                             static_cast<double>(samples);
  }

 private:
  struct Lengths {
    int64_t samples = 0;
    int64_t tokens = 0;
  };

  /// The first steps of a process pay for page faults and connections.
  static constexpr int kWarmUpSteps = 4;

  Clock::time_point last_ = Clock::now();
  int warm_up_steps_ = 0;
  RunTotals warm_up_;
  std::array<Lengths, 2> lengths_;  ///< Of the warm-up, and after it.
};

}  // namespace tutti
