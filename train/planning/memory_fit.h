#pragma once

// Fits a job into a rank's memory: chooses gradient accumulation and activation checkpointing where
// they are `auto`, and says what would fit where the job does not.

#include "train/planning/estimate.h"

namespace tutti {

struct MemoryBudget {
  int64_t bytes = 0;
  bool is_given = false;  ///< By `train.memory`. Otherwise it is what the device has.
  bool may_accumulate = false;
  bool may_recompute = false;

  bool leaves_choice(const SyncPlan& sync) const {
    return may_accumulate || may_recompute || (is_given && sync.shards_parameters);
  }
};

/// The value of `train.recompute` for so many segments.
std::string recompute_setting(int segments);

/// It compiles steps for rank 0, but runs none and sends nothing. No other step of the plan's model
/// may be in use, since each has the model stored anew.
class MemoryFit {
 public:
  MemoryFit(const MemoryBudget& budget, const Cluster& cluster, Backend& backend,
            const RunExtras& extras)
      : budget_(budget), cluster_(cluster), backend_(backend), extras_(extras) {}

  const MemoryBudget& budget() const { return budget_; }
  /// The fastest that fits of the plans that the budget allows, or else the plan's own.
  StepConfig choose(const StepPlan& plan) const;
  /// For a plan that does not fit: what it needs, and the settings that would fit.
  std::string explain_shortage(const StepPlan& plan, int64_t needed) const;

 private:
  struct Choice {
    StepConfig config;
    double cost;
  };
  std::optional<Choice> if_fits(const StepPlan& plan) const;
  std::optional<Choice> least_accumulation(StepPlan plan) const;
  std::optional<Choice> fastest(StepPlan plan, bool may_accumulate, bool may_recompute) const;
  std::optional<std::string> remedy(const StepPlan& plan) const;

  MemoryBudget budget_;
  Cluster cluster_;
  Backend& backend_;
  RunExtras extras_;
};

}  // namespace tutti
