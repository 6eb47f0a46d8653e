#include "train/logging/divergence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "train/logging/diagnosis.h"

namespace tutti {
namespace {

constexpr double kSmoothing = 0.9;
/// A loss has exploded at this many times the first, which no hard batch explains.
constexpr double kExplosion = 1000;
/// So many such steps at the end fail a run.
constexpr int64_t kExplodedSteps = 3;

/// Weights whose norm overflows float32 cannot give finite outputs either.
bool has_finite_norm(const Variable& weight) {
  bool is_finite = true;
  weight.lazy().cast(DType::float32).for_each_chunk([&](int64_t /*first*/, const Tensor& values) {
    is_finite &= std::ranges::all_of(values.elements<const float>(),
                                     [](float x) { return std::isfinite(x * x); });
  });
  return is_finite;
}

}  // namespace

std::optional<std::string> DivergenceDetector::observe(const StepOutcome& outcome) {
  if (!outcome.is_skipped) {
    state_.skipped_in_a_row = 0;
    follow_loss(outcome);
    return std::nullopt;
  }
  last_skipped_ = outcome;
  ++state_.skipped;
  if (!outcome.is_overflow) {
    ++state_.skipped_in_a_row;
    ++state_.exploded_in_a_row;
  }
  const int64_t done = outcome.step + 1;
  const int64_t limit = plan_.config.max_skipped_steps;
  // However short a run is, it has failed if it made no update at all.
  if (state_.skipped_in_a_row >= std::min(limit, plan_.config.steps)) {
    return fmt::format("stopped at step {}, after {} skipped steps in a row: {}", done,
                       state_.skipped_in_a_row, cause_of_skips());
  }
  if (state_.skipped > std::max(10 * limit, done / 2)) {
    return fmt::format("stopped at step {}, after {} skipped steps: {}", done, state_.skipped,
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
  if (!state_.first_loss) state_.first_loss = state_.smoothed_loss = state_.least_loss = loss;
  const double first = *state_.first_loss;
  state_.smoothed_loss = std::lerp(loss, state_.smoothed_loss, kSmoothing);
  state_.least_loss = std::min(state_.least_loss, state_.smoothed_loss);
  const double margin = std::max((first - state_.least_loss) / 4, std::abs(state_.least_loss) / 2);
  if (std::max(loss, state_.smoothed_loss) <= state_.least_loss + margin)
    state_.healthy_step = outcome.step;
  const bool has_exploded = loss > kExplosion * std::max(std::abs(first), 1.0);
  state_.exploded_in_a_row = has_exploded ? state_.exploded_in_a_row + 1 : 0;
}

std::string DivergenceDetector::cause_of_skips() const {
  return last_skipped_
             ? explain_skip(plan_, *last_skipped_)
             : fmt::format("the loss or a gradient was not finite; {}", kDivergenceAdvice);
}

std::optional<std::string> DivergenceDetector::judge_result(int64_t steps,
                                                            const Variables& weights) const {
  if (2 * state_.skipped > steps)
    return fmt::format("{} of the {} steps were skipped: {}", state_.skipped, steps,
                       cause_of_skips());
  if (const auto broken = std::ranges::find_if_not(weights, has_finite_norm);
      broken != weights.end()) {
    return fmt::format("the run has diverged: '{}' has overflowed; {}", broken->name(),
                       kDivergenceAdvice);
  }
  // The first step's loss is the measure, so it cannot have exploded.
  if (state_.exploded_in_a_row < std::clamp<int64_t>(steps - 1, 1, kExplodedSteps))
    return std::nullopt;
  if (state_.skipped_in_a_row == 0) {
    return fmt::format("the run has diverged: its loss has grown from {:.3g} to about {:.3g}; {}",
                       state_.first_loss.value_or(0), state_.smoothed_loss, kDivergenceAdvice);
  }
  if (last_skipped_ && find_non_finite_sample(plan_, last_skipped_->step)) return std::nullopt;
  return "the run has diverged, and ends among skipped steps: " + cause_of_skips();
}

}  // namespace tutti
