#pragma once

// What the training loop remembers besides tensors, so that a resumed run reports and decides as an
// uninterrupted one would. It is the message `RunState` of manifest.proto.

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tutti {

struct LossTotal {
  double sum = 0;
  double weight = 0;

  double mean() const { return sum / weight; }
  LossTotal operator+(const LossTotal& other) const {
    return {sum + other.sum, weight + other.weight};
  }
  bool operator==(const LossTotal&) const = default;
};

struct RunTotals {
  int64_t planned_steps = 0;
  std::vector<LossTotal> losses;  ///< Of each objective, since the last line of metrics.
  int64_t skipped_steps = 0;
  int64_t bytes_sent = 0;
  int64_t timed_samples = 0;  ///< Of the steps that count towards the throughput.
  double timed_seconds = 0;
  double seconds = 0;  ///< Wall time, from the first step of each start.
  bool operator==(const RunTotals&) const = default;
};

struct DivergenceState {
  std::optional<double> first_loss;
  double smoothed_loss = 0;
  double least_loss = 0;  ///< Of the smoothed ones.
  /// The most steps after which the weights were seen to give a normal loss. A step's loss is that
  /// of the weights before it, so this is always behind the run.
  int64_t healthy_step = 0;
  int64_t skipped = 0;  ///< By this replica, for whatever reason.
  int64_t skipped_in_a_row = 0;
  int64_t exploded_in_a_row = 0;  ///< Steps whose loss was enormous, or that were skipped.
  bool operator==(const DivergenceState&) const = default;
};

struct EarlyStoppingState {
  /// A score is the monitored metric, negated if lower is better.
  struct Patience {
    double score = -std::numeric_limits<double>::infinity();
    int64_t waits = 0;  ///< Evaluations since it was reached.
    bool operator==(const Patience&) const = default;
  };

  std::string metric;
  uint32_t eval_set = 0;  ///< A hash of the samples that each evaluation sees.
  Patience stopping;
  Patience plateau;
  int64_t plateaus = 0;
  std::optional<int64_t> best_step;
  std::map<std::string, double> best_metrics;
  bool operator==(const EarlyStoppingState&) const = default;
};

struct RunState {
  RunTotals totals;
  DivergenceState divergence;
  EarlyStoppingState early_stopping;
  bool operator==(const RunState&) const = default;
};

std::string serialize(const RunState& state);
/// Throws an `Error` unless the bytes are what `serialize` gave.
RunState parse_run_state(const std::string& bytes);
/// Migrates the named numbers that checkpoint format 1 has in its place.
RunState run_state_of_format_1(const std::map<std::string, double>& counters);

}  // namespace tutti
