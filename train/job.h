#pragma once

#include <optional>

#include "io/data/data_section.h"
#include "train/agreement.h"
#include "train/monitor.h"
#include "train/parameter_groups.h"
#include "train/schedule.h"
#include "train/sync_plan.h"
#include "train/task.h"

namespace tutti {

/// All that a resolved config describes, built and checked. Building it writes nothing and sends
/// nothing, and every fault in the config or the data is an `InputError`.
struct Job {
  explicit Job(const Setting& resolved, Indexes* known = nullptr);

  int64_t seed() const { return config["seed"].integer(); }
  /// What the formats have left out or replaced, by the key of each set that has any.
  std::map<std::string, Remarks> data_remarks() const;
  Share share(int rank, int ranks) const;
  /// The samples in the largest micro-batch of any rank.
  int64_t micro_batch_size(int ranks) const;
  /// Each rank's group, given each rank's host. Throws an `InputError` if the job cannot run so.
  std::vector<int> group_labels(const std::vector<int>& hosts) const;
  /// What a resumed run must have in common with its checkpoint: the settings that are not
  /// operational, and the training data's fingerprint.
  Facts identity() const;
  /// What all ranks must have in common: everything that decides the collectives they call.
  Facts shared_facts() const;
  /// One that has seen no evaluation.
  Monitor monitor() const { return {config, *task, metrics, *schedule, test}; }

  Setting config;
  Indexes indexes;
  Preparation preparation;
  Pipeline training;
  std::optional<Pipeline> evaluation;
  std::unique_ptr<Task> task;
  Sampler sampler;
  int64_t steps;
  ParameterGroups groups;
  std::unique_ptr<Schedule> schedule;
  Metrics metrics;
  SyncPlan sync;
  std::optional<uint32_t> test;  ///< A hash of the samples that each evaluation sees.
  std::vector<std::string> warnings;

 private:
  Job(const Setting& resolved, JobData data);
};

/// Calls `open` on every rank, but has rank 0 alone list and index the data. It starts from the
/// indexes in a run folder, if that has something to resume from. All ranks call this together.
void with_shared_indexes(Communicator& communicator, const std::filesystem::path& run,
                         const std::function<void(Indexes&)>& open);

/// The config's `data.workers`, and this rank's share of each batch.
Loader::Plan loader_plan(const Setting& config, int rank, int ranks);

}  // namespace tutti
