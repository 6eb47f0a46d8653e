#pragma once

// Follows `eval.monitor` through a run's evaluations: for the best model, early stopping and the
// plateau schedule. Every rank has the same evaluations, so all decide alike.

#include "io/checkpoint/run_state.h"
#include "train/eval/evaluator.h"
#include "train/optim/schedule.h"

namespace tutti {

struct EarlyStoppingConfig {
  std::string metric;
  Goal goal = Goal::low;
  uint32_t eval_set = 0;  ///< A hash of the samples that each evaluation sees.
  std::optional<int64_t> patience;
  double min_delta = 0;
  std::optional<Schedule::Plateau> plateau;

  /// Whether a state's scores are of the same metric on the same samples.
  bool is_comparable(const EarlyStoppingState& state) const {
    return state.metric == metric && state.eval_set == eval_set;
  }
};

class EarlyStopping {
 public:
  /// Of an `earlier` state whose scores are not comparable, it keeps only the count of plateaus.
  explicit EarlyStopping(EarlyStoppingConfig config, const EarlyStoppingState& earlier = {});

  /// Returns whether this evaluation is the best so far. Only one that `eval.every` calls for
  /// counts towards patience and plateaus, so that a run that is extended goes on like one that
  /// never ended.
  bool observe(int64_t step, const Evaluation& evaluation, bool is_periodic);

  bool should_stop() const {
    return config_.patience && state_.stopping.waits >= *config_.patience;
  }
  std::string reason_to_stop() const;
  const EarlyStoppingState& state() const { return state_; }
  /// For when the best weights were not kept.
  void forget_best();

 private:
  double score(const std::map<std::string, double>& metrics) const;

  EarlyStoppingConfig config_;
  EarlyStoppingState state_;
};

}  // namespace tutti
