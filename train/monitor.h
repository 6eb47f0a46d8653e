#pragma once

#include <map>
#include <optional>
#include <string>

#include "train/evaluator.h"
#include "train/schedule.h"

namespace tutti {

using Counters = std::map<std::string, double>;

/// Whether `model.onnx` is to have the best weights, by a whole resolved config.
bool exports_best(const Setting& config);

/// Follows `eval.monitor` through a run's evaluations: for the best model, early stopping and the
/// plateau schedule. Every rank has the same evaluations, so all decide alike.
class Monitor {
 public:
  /// Takes a whole resolved config, and rejects what it cannot follow. `test` is a hash of what
  /// each evaluation sees, if there are any.
  Monitor(const Setting& config, const Task& task, const Metrics& metrics, const Schedule& schedule,
          std::optional<uint32_t> test);

  /// Returns whether this evaluation is the best so far. Only one that `eval.every` calls for
  /// counts towards patience and plateaus, so that a run that is extended goes on like one that
  /// never ended.
  bool observe(int64_t step, const Evaluation& evaluation, bool is_periodic);
  bool wants_stop() const {
    return patience_ && stopping_.waits >= static_cast<double>(*patience_);
  }
  int64_t plateaus() const { return static_cast<int64_t>(plateaus_); }
  /// Why it wants to stop.
  std::string verdict() const;
  /// The step and the numbers of the best evaluation, once there is one.
  std::optional<Record> best() const;
  int64_t best_step() const { return static_cast<int64_t>(best_.at("step")); }
  /// The same, from the counters of a checkpoint that holds the best weights.
  static int64_t best_step(const Counters& counters);

  Counters counters() const;
  /// What was kept for another metric or another test is left out.
  void restore(const Counters& counters);
  /// For when its weights were not kept.
  void forget_best() { best_.clear(); }

 private:
  /// Scores are such that higher is better.
  struct Streak {
    double score = -std::numeric_limits<double>::infinity();
    double waits = 0;  ///< Evaluations since it was reached.

    void enter(double latest, double least_gain);
  };

  double score(const Counters& values) const {
    return goal_ == Goal::high ? values.at(key_) : -values.at(key_);
  }
  std::string prefix() const { return "monitor." + key_ + "."; }

  std::string key_;
  double test_;
  Goal goal_ = Goal::low;
  std::optional<int64_t> patience_;
  double least_gain_;
  std::optional<Schedule::Plateau> plateau_rule_;

  Counters best_;
  Streak stopping_;
  Streak plateau_;
  double plateaus_ = 0;
};

}  // namespace tutti
