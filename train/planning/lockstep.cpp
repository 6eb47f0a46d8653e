#include "train/planning/lockstep.h"

#include <map>

namespace tutti {
namespace {

/// For each kind of micro-batch that communicates, the number of the program that a rank runs.
std::vector<size_t> programs_run(const StepPlan& plan, const BatchShard& shard) {
  const int last = shard.micro_batches - 1;
  std::map<std::pair<bool, int64_t>, size_t> numbers;
  std::vector<size_t> run;
  for (const int64_t step : {int64_t{0}, plan.sampler.steps_per_epoch() - 1}) {
    for (int i = plan.sync.has_global_batch_norm ? 0 : last; i <= last; ++i) {
      const int64_t samples = micro_batch_slice(plan.sampler.batch_size(step), shard, i).size;
      run.push_back(numbers.try_emplace({i == last, samples}, numbers.size()).first->second);
    }
  }
  return run;
}

}  // namespace

bool ranks_run_alike(const StepPlan& plan, int ranks) {
  if (plan.sync.shards_parameters) return false;  // Evaluation then holds collectives too.
  if (plan.data.source().is_packed) return true;  // All ranks have rows of one length.
  const std::vector<size_t> first = programs_run(plan, plan.shard(0, ranks));
  for (int rank = 1; rank < ranks; ++rank) {
    if (programs_run(plan, plan.shard(rank, ranks)) != first) return false;
  }
  return true;
}

}  // namespace tutti
