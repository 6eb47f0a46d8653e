#pragma once

// Reads a run folder's state, settings and metrics, for reports and for ranking a sweep's trials.

#include <set>
#include "core/options/setting.h"
#include "io/run/run_history.h"
#include "train/metrics/metrics.h"

namespace tutti {

/// A run as it stands now, for a report.
struct RunView {
  /// Takes the config from `planned` if the run has none yet.
  RunView(std::string name, RunFolder folder, const std::filesystem::path& planned = {});

  /// Of a curve such as "eval/loss": the value for the weights that the run exports, or the latest.
  std::optional<double> value(const std::string& curve) const;
  /// The step whose weights a finished run has exported.
  std::optional<int64_t> exported_step() const;
  /// That of a metric's evaluation, or else of its training.
  std::optional<double> score(const std::string& metric) const;
  /// Empty if it has no such key.
  std::string setting(const std::string& key) const;

  std::string name;
  std::string ranked_by;  ///< The metric of its sweep, if it is a trial.
  Goal goal = Goal::low;  ///< Of that metric.
  RunFolder folder;
  /// "running", "finished", "stopped", "failed", "killed" or "not started".
  std::string state;
  std::string message;                          ///< Why it stopped or failed.
  std::map<std::string, std::string> settings;  ///< By full key, without secrets.
  RunHistory history;
};

/// Whether a curve measures the model, and is not a counter, a time or one class's figure.
bool is_measure(std::string_view curve);

/// Each scalar and each list under its full key, on one line.
std::map<std::string, std::string> flattened(const Setting& settings);

/// The settings in which some runs differ, but for their folders and sweeps.
std::set<std::string> differing_keys(const std::vector<RunView>& runs);
/// Without what would move a terminal's cursor.
std::string printable(std::string text);

/// Best first, and those without a score last.
void rank_runs(std::vector<RunView>& runs, const std::string& metric, Goal goal);

}  // namespace tutti
