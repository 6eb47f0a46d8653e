#pragma once

// What a run has recorded of its progress, besides its checkpoints.

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <vector>

#include "io/run/run_folder.h"

namespace tutti {

/// What a step takes one rank, on average.
struct RankTime {
  std::string host;
  double compute_seconds = 0;
  double data_seconds = 0;
  double network_seconds = 0;
};
void write_times(const RunFolder& folder, const std::vector<RankTime>& ranks);

/// The confusion matrix of an evaluation.
struct Confusion {
  int64_t step = 0;
  std::vector<std::string> classes;
  std::vector<std::vector<int64_t>> counts;  ///< By the right class, then by the predicted one.
};
void write_confusion(const RunFolder& folder, const Confusion& confusion);

/// One class's figures in an evaluation.
struct ClassFigures {
  std::string name;
  int64_t count = 0;
  std::map<std::string, double> metrics;
  /// Points of its curves: the false positive rate, the recall and the precision.
  std::vector<std::array<double, 3>> curve;
};
void write_class_figures(const RunFolder& folder, const std::vector<ClassFigures>& classes);

struct Divergence {
  int64_t healthy_step = 0;  ///< How many steps the run had taken when it was last healthy.
  std::string best;          ///< The name of the checkpoint with its best weights, if it has any.
};
void write_divergence(const RunFolder& folder, const Divergence& divergence);
/// Nothing, unless the run has diverged and saved nothing since.
std::optional<Divergence> read_divergence(const RunFolder& folder);

/// The step whose weights a finished run has exported. Release 0.1 did not record it.
std::optional<int64_t> read_exported_step(const RunFolder& folder);

/// What one start of a run ran on.
struct Environment {
  std::string version;
  std::string started;                           ///< In UTC, as ISO 8601 has it.
  std::vector<std::string> hosts;                ///< Of each rank.
  std::vector<std::string> devices;              ///< Of each rank.
  int threads = 1;                               ///< Of rank 0.
  std::map<std::string, std::string> libraries;  ///< Of rank 0: versions by name.
};
/// Adds to those of the earlier starts, unless this one is at step 0.
void write_environment(const RunFolder& folder, int64_t step, const Environment& environment);

/// A line of an elastic job's membership.jsonl.
struct MembershipEvent {
  /// A group has "joined" or "left", or the job is "waiting", has "resumed" or has "ended".
  std::string event;
  int64_t step = 0;
  int group = -1;  ///< With the next three, of one that has joined or left.
  std::string host;
  int ranks = 0;
  std::string reason;
  double unix_time = 0;
  double seconds = 0;       ///< For which the job has run so far, over all its starts.
  double lost_seconds = 0;  ///< Of those, to changes of its groups.

  bool is_of_group() const { return group >= 0; }
  /// The share of the time so far that has gone into training.
  double useful_share() const {
    return seconds > 0 ? std::max(1 - (lost_seconds / seconds), 0.0) : 1;
  }
  /// "group 1 (node07, 4 ranks) left at step 20: it has died"
  std::string text() const;
};
void append_membership_event(const RunFolder& folder, const MembershipEvent& event);
std::vector<MembershipEvent> read_membership(const RunFolder& folder);

/// The run may be writing meanwhile, or have been killed: what is missing or torn is left out.
struct RunHistory {
  struct Point {
    int64_t step;
    double seconds;
    double value;  ///< NaN where it was not finite.
  };

  RunHistory() = default;
  explicit RunHistory(const RunFolder& folder);

  std::map<std::string, std::vector<Point>> curves;  ///< By split and key, as in "eval/loss".
  std::optional<int64_t> best_step;                  ///< By `eval.monitor`, once it has finished.
  std::optional<int64_t> exported_step;
  std::vector<RankTime> times;
  std::optional<Confusion> confusion;
  std::vector<ClassFigures> classes;       ///< Of the same evaluation.
  std::optional<Environment> environment;  ///< The latest.
  std::vector<MembershipEvent> membership;
};

}  // namespace tutti
