#pragma once

// The interface through which training shows progress and warnings. launch/process/console.h
// implements it.

#include <cstdint>
#include <string_view>

namespace tutti {

struct Progress {
  int64_t step = 0;  ///< How many are done.
  int64_t steps = 0;
  int64_t epoch = 0;  ///< Of the latest step, from 0.
  double loss = 0;    ///< The mean since the last report.
  double learning_rate = 0;
  double samples_per_second = 0;
  double tokens_per_second = 0;  ///< Of text.
  double seconds_left = 0;

  // Only a report has these: the means over its steps and over the ranks.
  double compute_seconds = 0;
  double data_seconds = 0;
  double network_seconds = 0;
  int64_t bytes_per_step = 0;
};

/// Where a run's messages to its user go. This one says nothing, which suits every rank but the
/// first.
class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void say(std::string_view /*line*/) {}
  virtual void warn(std::string_view /*line*/) {}
  /// Comes after every step, with `is_report` set at those that `log.every` picks.
  virtual void advance(const Progress& /*progress*/, bool /*is_report*/) {}
};

}  // namespace tutti
