#include "train/planning/memory_fit.h"

#include <fmt/format.h>

#include "core/base/bytes.h"

namespace tutti {
namespace {

/// The sync plan with its parameters in shards over all the ranks, and the keys that make it so.
std::pair<SyncPlan, std::string> sharded_over(const SyncPlan& sync, int ranks) {
  Setting settings = sync.settings;
  settings.set("shard_parameters", true);
  std::string keys = sync.shards_parameters ? "" : " sync.shard_parameters=true";
  // Local steps and lossy codecs shard only inside a group.
  if (sync.has_groups() || sync.has_local_steps() || sync.codec->is_lossy()) {
    settings.set("group", ranks);
    keys += fmt::format(" sync.group={}", ranks);
  }
  return {SyncPlan(settings), keys};
}

}  // namespace

std::string recompute_setting(int segments) {
  return segments > 1 ? std::to_string(segments)
                      : fmt::to_string(segments == CompileOptions::kLeanest);
}

std::optional<MemoryFit::Choice> MemoryFit::if_fits(const StepPlan& plan) const {
  const StepEstimate estimate = estimate_step(plan, cluster_, backend_, extras_);
  if (estimate.memory.total() > budget_.bytes) return std::nullopt;
  return Choice{plan.config, estimate.cost};
}

std::optional<MemoryFit::Choice> MemoryFit::least_accumulation(StepPlan plan) const {
  const auto tried = [&](int64_t micro_batches) {
    plan.config.micro_batches = static_cast<int>(micro_batches);
    return if_fits(plan);
  };
  int64_t too_few = plan.config.micro_batches;
  int64_t enough = ceil_div(plan.sampler.batch_size(0), cluster_.ranks);
  std::optional<Choice> best = enough > too_few ? tried(enough) : std::nullopt;
  while (best && enough - too_few > 1) {
    // The answer is usually small, and each guess compiles a step.
    const int64_t guess = std::min(2 * too_few, (too_few + enough) / 2);
    const std::optional<Choice> choice = tried(guess);
    (choice ? enough : too_few) = guess;
    if (choice) best = choice;
  }
  return best;
}

std::optional<MemoryFit::Choice> MemoryFit::fastest(StepPlan plan, bool may_accumulate,
                                                    bool may_recompute) const {
  if (std::optional<Choice> own = if_fits(plan)) return own;
  std::optional<Choice> best = may_accumulate ? least_accumulation(plan) : std::nullopt;
  if (!may_recompute) return best;
  // Two segments repeat only half of the forward pass.
  for (const int segments : {2, CompileOptions::kLeanest}) {
    plan.config.recompute_segments = segments;
    const std::optional<Choice> other = fastest(plan, may_accumulate, false);
    if (other && (!best || other->cost < best->cost)) best = other;
  }
  return best;
}

StepConfig MemoryFit::choose(const StepPlan& plan) const {
  const std::optional<Choice> best = fastest(plan, budget_.may_accumulate, budget_.may_recompute);
  if (!best) return plan.config;
  if (!budget_.is_given || !plan.sync.shards_parameters) return best->config;
  // Parameters that stay gathered from forward to backward save a third of the traffic.
  StepPlan keeping = plan;
  keeping.config = best->config;
  keeping.config.kept_weight_bytes = INT64_MAX;
  return if_fits(keeping).value_or(*best).config;
}

std::optional<std::string> MemoryFit::remedy(const StepPlan& plan) const {
  std::optional<Choice> choice = fastest(plan, true, false);
  if (!choice && plan.config.recompute_segments == 1) choice = fastest(plan, true, true);
  if (!choice) return std::nullopt;
  std::string keys;
  if (choice->config.micro_batches != plan.config.micro_batches)
    keys += fmt::format(" train.accumulate={}", choice->config.micro_batches);
  if (const int segments = choice->config.recompute_segments;
      segments != plan.config.recompute_segments)
    keys += " train.recompute=" + recompute_setting(segments);
  return keys;
}

std::string MemoryFit::explain_shortage(const StepPlan& plan, int64_t needed) const {
  const std::string shortage =
      fmt::format("{} has too little memory: a rank needs {}, and {} {};", backend_.name(),
                  format_bytes(needed), budget_.is_given ? "train.memory is" : "there is room for",
                  format_bytes(budget_.bytes));
  if (const std::optional<std::string> keys = remedy(plan)) return shortage + *keys + " would fit";

  // A trained weight needs at least its value and its gradient.
  int64_t state = 0;
  bool has_frozen = false;
  for (const Variable& weight : plan.task.model().parameters()) {
    state += weight.is_frozen() ? 0 : 2 * static_cast<int64_t>(weight.type().bytes());
    has_frozen |= weight.is_frozen();
  }
  constexpr int kMostRanks = 4096;
  for (int ranks = std::max(cluster_.ranks, 2); ranks <= kMostRanks; ranks *= 2) {
    if (state / ranks > budget_.bytes) continue;
    StepPlan sharded = plan;
    std::string keys;
    std::tie(sharded.sync, keys) = sharded_over(plan.sync, ranks);
    const MemoryFit wider(budget_, {ranks, cluster_.ranks_per_host}, backend_, extras_);
    if (const std::optional<std::string> more = wider.remedy(sharded)) {
      keys += *more;
      return fmt::format(
          "{}{}{} would fit", shortage,
          ranks > cluster_.ranks ? fmt::format(" on {} ranks with as much each,", ranks) : "",
          keys.empty() ? " it" : keys);
    }
    // From here on, what does not fit is not the shards.
    constexpr int64_t kSmallShare = 16;
    if (state / ranks < budget_.bytes / kSmallShare) break;
  }
  return shortage +
         " no train.accumulate, train.recompute or sharding would fit, so use a smaller model or "
         "samples" +
         (has_frozen ? "" : ", or try model.lora with model.frozen_type=nf4");
}

}  // namespace tutti
