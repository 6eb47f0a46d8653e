#pragma once

// Follows the training loss, to tell how far a run can be trusted: which checkpoint to keep in case
// it diverges, and whether its last weights are fit to export.

#include <optional>
#include <string>

#include "dist/agreement.h"
#include "train/step/step_outcome.h"
#include "train/step/step_plan.h"

namespace tutti {

/// Ends a job whose steps no longer train it. Every rank throws it together.
class DivergenceError : public JobError {
 public:
  explicit DivergenceError(const std::string& message) : JobError(message, ExitStatus::failed) {}
};

class DivergenceDetector {
 public:
  /// The plan must outlive this.
  DivergenceDetector(const StepPlan& plan, const DivergenceState& state)
      : plan_(plan), state_(state) {}

  /// Returns why the job must end, if it must.
  std::optional<std::string> observe(const StepOutcome& outcome);
  /// Why the weights that a run ends with are of no use, if they are not.
  std::optional<std::string> judge_result(int64_t steps, const Variables& weights) const;

  const DivergenceState& state() const { return state_; }
  void set_state(const DivergenceState& state) { state_ = state; }

 private:
  void follow_loss(const StepOutcome& outcome);
  std::string cause_of_skips() const;

  const StepPlan& plan_;
  std::optional<StepOutcome> last_skipped_;

  DivergenceState state_;
};

}  // namespace tutti
