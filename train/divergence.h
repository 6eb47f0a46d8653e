#pragma once

// Follows the training loss, to tell how far a run can be trusted: which checkpoint to keep in case
// it diverges, and whether its last weights are fit to export.

#include <optional>
#include <string>

#include "train/train_step.h"

namespace tutti {

/// Ends a job whose steps no longer train it. Every rank throws it together.
class DivergenceError : public JobError {
 public:
  explicit DivergenceError(const std::string& message) : JobError(message, ExitStatus::failed) {}
};

/// Whether a rerun of a diverged run may change this setting.
bool is_remedy_for_divergence(std::string_view key);

class DivergenceDetector {
 public:
  /// Takes a checkpoint's counters, or none.
  DivergenceDetector(const Job& job, const Counters& counters);

  /// Returns why the job must end, if it must.
  std::optional<std::string> observe(const StepOutcome& outcome);
  /// Why the weights that a run ends with are of no use, if they are not.
  std::optional<std::string> judge_result(int64_t steps, const Variables& weights) const;

  /// The most steps after which the weights were seen to give a normal loss. A step's loss is that
  /// of the weights before it, so this is always behind the run.
  int64_t healthy_step() const { return static_cast<int64_t>(healthy_step_); }
  Counters counters() const;

 private:
  template <typename Self, typename Visit>
  static void visit_counters(Self& self, const Visit& visit);
  void follow_loss(const StepOutcome& outcome);
  std::string cause_of_skips() const;

  const Job& job_;
  std::optional<StepOutcome> last_skipped_;

  double first_loss_ = std::numeric_limits<double>::quiet_NaN();
  double smoothed_loss_ = 0;
  double least_loss_ = 0;  ///< Of the smoothed ones.
  double healthy_step_ = 0;
  double skipped_ = 0;  ///< By this replica, for whatever reason.
  double skipped_in_a_row_ = 0;
  double exploded_in_a_row_ = 0;  ///< Steps whose loss was enormous, or that were skipped.
};

}  // namespace tutti
