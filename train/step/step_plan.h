#pragma once

// All that decides a training step, with nothing of the config's text left in it.

#include "core/compile/options.h"
#include "io/data/dataset/dealer.h"
#include "io/data/loader.h"
#include "train/optim/parameter_groups.h"
#include "train/optim/schedule.h"
#include "train/parallel/sync_plan.h"
#include "train/tasks/task.h"

namespace tutti {

/// From the section `train`.
struct StepConfig {
  int64_t seed = 0;
  int64_t steps = 0;      ///< Of the whole run.
  int micro_batches = 1;  ///< Of gradient accumulation.
  int loader_workers = 0;
  int recompute_segments = 1;  ///< Of activation checkpointing, as `CompileOptions` counts them.
  int64_t kept_weight_bytes = CompileOptions().kept_weight_bytes;  ///< Of gathered parameters.
  std::optional<DType> half_type;                                  ///< Of mixed precision.
  bool may_round = false;  ///< The fastest products that are as exact as bf16's.
  std::optional<double> clip_norm;
  std::optional<double> ema_decay;
  int64_t max_skipped_steps = 0;
  bool detects_nan = false;
  bool autotunes = false;

  /// Whether any EMA has seen as many steps as it averages over.
  bool has_settled_average(int64_t done) const {
    return (1 - ema_decay.value_or(0)) * static_cast<double>(done) >= 1 - 1e-9;
  }
};

/// It is cheap to copy, so a planner can try another `sync` or `config`.
struct StepPlan {
  const Task& task;
  const Pipeline& data;
  const Sampler& sampler;
  const ParameterGroups& groups;
  const Schedule& schedule;
  SyncPlan sync;
  StepConfig config;
  std::vector<int64_t> shares;  ///< As `BatchShard` has them.

  BatchShard shard(int rank, int ranks) const {
    return {rank, ranks, config.micro_batches, shares};
  }
  /// Null unless the data is packed.
  std::shared_ptr<const Dealer> dealer(int ranks) const {
    return dealer_for(data.dataset(), sampler, shard(0, ranks), config.steps);
  }
  /// The samples in the largest micro-batch of any rank.
  int64_t micro_batch_size(int ranks) const {
    return largest_micro_batch(sampler.batch_size(0), shard(0, ranks));
  }
};

}  // namespace tutti
