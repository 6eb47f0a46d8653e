#include "train/planning/plan_report.h"

#include <fmt/format.h>

#include <algorithm>

namespace tutti {

int64_t samples_of_batch_norm(const StepPlan& plan, int ranks) {
  const int64_t batch = plan.sampler.batch_size(0);
  const BatchShard last = plan.shard(ranks - 1, ranks);
  if (!plan.sync.has_global_batch_norm)
    return micro_batch_slice(batch, last, last.micro_batches - 1).size;
  // A node's ranks are not known here, so such a group counts as the whole job.
  const int group = plan.sync.has_local_steps() ? plan.sync.group_size.value_or(ranks) : ranks;
  return batch * group / ranks / last.micro_batches;
}

void report_plan(const TrainStep& step, int ranks, const std::vector<std::string>& warnings,
                 Reporter& reporter) {
  const StepPlan& plan = step.plan();
  const int64_t batch = plan.sampler.batch_size(0);
  const BatchShard last = plan.shard(ranks - 1, ranks);
  const int64_t largest = plan.micro_batch_size(ranks);
  const int64_t smallest = micro_batch_slice(batch, last, last.micro_batches - 1).size;
  const std::string micro_batch =
      smallest == largest ? std::to_string(largest) : fmt::format("{} to {}", smallest, largest);
  reporter.say(fmt::format(
      "batch {} = {} x {} x {} (ranks x accumulate x micro-batch); {} steps, {} an epoch", batch,
      ranks, last.micro_batches, micro_batch, plan.config.steps, plan.sampler.steps_per_epoch()));
  for (const std::string& warning : warnings) reporter.warn(warning);

  constexpr int64_t kLeastForBatchNorm = 8;
  const bool is_full = !plan.sync.has_local_steps();
  const int64_t seen = samples_of_batch_norm(plan, ranks);
  if (std::ranges::any_of(step.objective_steps(), &ObjectiveStep::uses_batch_statistics) &&
      seen < kLeastForBatchNorm) {
    reporter.warn(
        fmt::format("batch norm sees only {} samples at a time, so its statistics are noisy; raise "
                    "train.batch_size, or use fewer ranks or micro-batches{}",
                    plan.sync.has_global_batch_norm ? std::to_string(seen) : micro_batch,
                    is_full && !plan.sync.has_global_batch_norm ? ", or set sync.batch_norm" : ""));
  }
  std::vector<std::string> names;
  for (const ObjectiveStep& objective : step.objective_steps()) {
    for (const Variable& parameter : objective.unreached()) names.push_back(parameter.name());
  }
  if (!names.empty()) {
    reporter.warn(fmt::format("the loss does not depend on '{}', which will not train",
                              fmt::join(names, "', '")));
  }
}

}  // namespace tutti
