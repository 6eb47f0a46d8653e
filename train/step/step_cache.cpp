#include "train/step/step_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tutti {
namespace {

/// Programs hold memory, and a large job passes through many sizes.
constexpr size_t kMostCachedSteps = 8;

}  // namespace

StepCache::Entry::Entry(const StepCache& cache, const GroupLayout& layout, Key own_key,
                        TrainStep::Model placement)
    : key(std::move(own_key)),
      world(cache.group_, layout, cache.devices_, cache.arena_->backend()),
      step(cache.plan_for(key), world.device_topology(), cache.arena_, placement) {}

StepCache::StepCache(StepPlan plan, int least_micro_batches, ReplicaGroup& group,
                     Communicator& devices, std::shared_ptr<Arena> arena)
    : plan_(std::move(plan)),
      least_micro_batches_(least_micro_batches),
      group_(group),
      devices_(devices),
      arena_(std::move(arena)) {
  const GroupLayout& layout = group.welcome().expected;
  entries_.emplace_back(
      *this, layout, Key{layout.groups, layout.groups.at(layout.own), plan_.config.micro_batches},
      TrainStep::Model::unplaced);
}

StepPlan StepCache::plan_for(const Key& key) const {
  StepPlan plan = plan_;
  plan.config.micro_batches = key.micro_batches;
  plan.shares = GroupLayout{key.groups}.shares(plan.sampler.batch_size(0));
  if (!plan.sync.fragments) return plan;
  // A replica counts by its samples.
  const auto share_of = [](const GroupShare& group) { return 1.0 * group.ranks * group.weight; };
  double total = 0;
  for (const GroupShare& group : key.groups) total += share_of(group);
  plan.sync.fragments->weight = share_of(key.own) * static_cast<double>(key.groups.size()) / total;
  return plan;
}

StepCache::Key StepCache::key_for(const GroupLayout& layout, int64_t most_samples) const {
  const int64_t batch = plan_.sampler.batch_size(0);
  const int64_t share =
      largest_micro_batch(batch, {.ranks = layout.ranks(), .shares = layout.shares(batch)});
  return {layout.groups, layout.groups.at(layout.own),
          std::max(least_micro_batches_, static_cast<int>(ceil_div(share, most_samples)))};
}

void StepCache::switch_to(const Roll& roll) {
  const Key key = key_for(roll.layout, roll.most_samples);
  auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end())
    entry = entries_.emplace(entries_.end(), *this, roll.layout, key, TrainStep::Model::placed);
  entry->world.move_to(roll.layout.own);
  if (entry != entries_.begin()) entry->step.take_over(step());
  entries_.splice(entries_.begin(), entries_, entry);
  while (entries_.size() > kMostCachedSteps) entries_.pop_back();
  step().prepare();
  step().prepare_all_lengths();
}

bool StepCache::compile_ahead(const Roll& roll) {
  bool has_compiled = false;
  std::vector<Key> seen;
  for (int lost = 0; lost < roll.layout.size() && seen.size() < kMostCachedSteps / 2; ++lost) {
    if (lost == roll.layout.own) continue;
    const GroupLayout rest = roll.layout.without(lost);
    const Key key = key_for(rest, roll.most_samples);
    if (std::ranges::count(seen, key) == 0) seen.push_back(key);
    auto entry = std::ranges::find(entries_, key, &Entry::key);
    if (entry == entries_.end()) {
      entry = entries_.emplace(entries_.end(), *this, rest, key, TrainStep::Model::placed);
      has_compiled = true;
    }
    entries_.splice(std::next(entries_.begin()), entries_, entry);
    // Its place decides whether its ranks have one sample more.
    entry->world.move_to(rest.own);
    entry->step.prepare();
    entry->step.prepare_all_lengths();
  }
  return has_compiled;
}

}  // namespace tutti
