#include "train/divergence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/ops.h"
#include "train/diagnosis.h"

namespace tutti {
namespace {

constexpr double kSmoothing = 0.9;
/// A loss has exploded at this many times the first, which no hard batch explains.
constexpr double kExplosion = 1000;
/// So many such steps at the end fail a run.
constexpr int64_t kExplodedSteps = 3;

/// Weights whose norm overflows float32 cannot give finite outputs either.
bool has_finite_norm(const Variable& weight) {
  const Tensor values = cast(weight.data().to(cpu_backend()), DType::float32);
  return std::ranges::all_of(values.elements<const float>(),
                             [](float x) { return std::isfinite(x * x); });
}

}  // namespace

bool is_remedy_for_divergence(std::string_view key) {
  return (key.starts_with("optimizer.") && !key.ends_with(".name")) ||
         key.starts_with("schedule.") || key == "train.clip_norm" || key == "train.precision";
}

template <typename Self, typename Visit>
void DivergenceDetector::visit_counters(Self& self, const Visit& visit) {
  visit("divergence.first_loss", self.first_loss_);
  visit("divergence.smoothed_loss", self.smoothed_loss_);
  visit("divergence.least_loss", self.least_loss_);
  visit("divergence.healthy_step", self.healthy_step_);
  visit("divergence.skipped", self.skipped_);
  visit("divergence.exploded_in_a_row", self.exploded_in_a_row_);
  visit("skipped_in_a_row", self.skipped_in_a_row_);
}

DivergenceDetector::DivergenceDetector(const Job& job, const Counters& counters) : job_(job) {
  visit_counters(*this, [&](const char* name, double& value) {
    if (counters.contains(name)) value = counters.at(name);
  });
}

Counters DivergenceDetector::counters() const {
  Counters counters;
  visit_counters(*this, [&](const char* name, double value) { counters[name] = value; });
  return counters;
}

std::optional<std::string> DivergenceDetector::observe(const StepOutcome& outcome) {
  if (!outcome.is_skipped) {
    skipped_in_a_row_ = 0;
    follow_loss(outcome);
    return std::nullopt;
  }
  last_skipped_ = outcome;
  ++skipped_;
  if (!outcome.is_overflow) {
    ++skipped_in_a_row_;
    ++exploded_in_a_row_;
  }
  const int64_t done = outcome.step + 1;
  const int64_t limit = job_.config["train"]["max_skipped_steps"].integer();
  // However short a run is, it has failed if it made no update at all.
  if (skipped_in_a_row_ >= static_cast<double>(std::min(limit, job_.steps))) {
    return fmt::format("stopped at step {}, after {} skipped steps in a row: {}", done,
                       skipped_in_a_row_, cause_of_skips());
  }
  if (skipped_ > static_cast<double>(std::max(10 * limit, done / 2))) {
    return fmt::format("stopped at step {}, after {} skipped steps: {}", done, skipped_,
                       cause_of_skips());
  }
  return std::nullopt;
}

// A loss is normal until it has given back a quarter of the run's progress, or, where there has
// been little, until it has grown by half. Erring towards caution only keeps an older checkpoint.
void DivergenceDetector::follow_loss(const StepOutcome& outcome) {
  double loss = 0;
  for (const LossTotal& objective : outcome.losses) loss += objective.mean();
  if (!std::isfinite(loss)) return;  // No target counted.
  if (std::isnan(first_loss_)) first_loss_ = smoothed_loss_ = least_loss_ = loss;
  smoothed_loss_ = std::lerp(loss, smoothed_loss_, kSmoothing);
  least_loss_ = std::min(least_loss_, smoothed_loss_);
  const double margin = std::max((first_loss_ - least_loss_) / 4, std::abs(least_loss_) / 2);
  if (std::max(loss, smoothed_loss_) <= least_loss_ + margin)
    healthy_step_ = static_cast<double>(outcome.step);
  const bool has_exploded = loss > kExplosion * std::max(std::abs(first_loss_), 1.0);
  exploded_in_a_row_ = has_exploded ? exploded_in_a_row_ + 1 : 0;
}

std::string DivergenceDetector::cause_of_skips() const {
  return last_skipped_
             ? explain_skip(job_, *last_skipped_)
             : fmt::format("the loss or a gradient was not finite; {}", kDivergenceAdvice);
}

std::optional<std::string> DivergenceDetector::judge_result(int64_t steps,
                                                            const Variables& weights) const {
  if (2 * skipped_ > static_cast<double>(steps))
    return fmt::format("{} of the {} steps were skipped: {}", skipped_, steps, cause_of_skips());
  if (const auto broken = std::ranges::find_if_not(weights, has_finite_norm);
      broken != weights.end()) {
    return fmt::format("the run has diverged: '{}' has overflowed; {}", broken->name(),
                       kDivergenceAdvice);
  }
  // The first step's loss is the measure, so it cannot have exploded.
  if (exploded_in_a_row_ < static_cast<double>(std::clamp<int64_t>(steps - 1, 1, kExplodedSteps)))
    return std::nullopt;
  if (skipped_in_a_row_ == 0) {
    return fmt::format("the run has diverged: its loss has grown from {:.3g} to about {:.3g}; {}",
                       first_loss_, smoothed_loss_, kDivergenceAdvice);
  }
  if (last_skipped_ && find_non_finite_sample(job_, last_skipped_->step)) return std::nullopt;
  return "the run has diverged, and ends among skipped steps: " + cause_of_skips();
}

}  // namespace tutti
