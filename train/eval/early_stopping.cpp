#include "train/eval/early_stopping.h"

#include <fmt/core.h>
#include <cmath>

namespace tutti {
namespace {

void advance(EarlyStoppingState::Patience& patience, double score, double least_gain) {
  if (std::isfinite(score) && (std::isinf(patience.score) || score > patience.score + least_gain)) {
    patience = {score, 0};
  } else {
    ++patience.waits;
  }
}

}  // namespace

EarlyStopping::EarlyStopping(EarlyStoppingConfig config, const EarlyStoppingState& earlier)
    : config_(std::move(config)), state_(earlier) {
  if (!config_.is_comparable(earlier))
    state_ = {.metric = config_.metric, .eval_set = config_.eval_set, .plateaus = earlier.plateaus};
}

bool EarlyStopping::observe(int64_t step, const Evaluation& evaluation, bool is_periodic) {
  std::map<std::string, double> metrics(evaluation.values.begin(), evaluation.values.end());
  metrics["loss"] = evaluation.loss;
  const double latest = score(metrics);

  if (is_periodic) advance(state_.stopping, latest, config_.min_delta);
  if (is_periodic && config_.plateau) {
    advance(state_.plateau, latest, std::abs(state_.plateau.score) * config_.plateau->threshold);
    if (state_.plateau.waits > config_.plateau->patience) {
      ++state_.plateaus;
      state_.plateau.waits = 0;
    }
  }
  if (!std::isfinite(latest) || (state_.best_step && latest <= score(state_.best_metrics)))
    return false;
  state_.best_step = step;
  state_.best_metrics = std::move(metrics);
  return true;
}

std::string EarlyStopping::reason_to_stop() const {
  const int64_t waits = state_.stopping.waits;
  return fmt::format("the {} has not got better in {} evaluation{}", config_.metric, waits,
                     waits == 1 ? "" : "s");
}

void EarlyStopping::forget_best() {
  state_.best_step.reset();
  state_.best_metrics.clear();
}

double EarlyStopping::score(const std::map<std::string, double>& metrics) const {
  const double value = metrics.at(config_.metric);
  return config_.goal == Goal::high ? value : -value;
}

}  // namespace tutti
