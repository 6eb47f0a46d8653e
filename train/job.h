#pragma once

// A whole job as its config describes it. Only the trainer and the commands see this; every other
// part takes a typed config of its own, from job_config.h.

#include "dist/agreement.h"
#include "io/data/data_section.h"
#include "train/job_config.h"

namespace tutti {

class TrainStep;

/// Building it writes nothing and sends nothing, and every fault in the config or the data is an
/// `InputError`.
struct Job {
  /// To plan a very large model, it is not run on trial samples, which would make all its weights.
  enum class Purpose : bool { train, plan };

  explicit Job(const Setting& resolved, Indexes* known = nullptr, Purpose purpose = Purpose::train);

  /// It refers to the job.
  StepPlan plan() const { return {*task, training, sampler, groups, *schedule, sync, step}; }
  /// What the formats have left out or replaced, by the key of each set that has any.
  std::map<std::string, Remarks> data_remarks() const;
  /// Each rank's group, given each rank's host. Throws an `InputError` if the job cannot run so.
  std::vector<int> group_labels(const std::vector<int>& hosts) const;
  /// Throws an `InputError` if cutting the batch so would change the loss.
  void require_separable(const StepPlan& chosen, const std::vector<int>& labels) const;
  /// Throws one if it leaves a batch norm nothing to take statistics of.
  void require_batch_statistics(const TrainStep& built, int ranks) const;

  /// What a resumed run must have in common with its checkpoint: the settings that are not
  /// operational, and the training data's fingerprint.
  Facts identity() const;
  /// What all ranks must have in common: everything that decides the collectives they call.
  Facts shared_facts() const;

  Setting config;
  Indexes indexes;
  Preparation preparation;
  Pipeline training;
  std::optional<Pipeline> evaluation;
  std::unique_ptr<Task> task;
  Sampler sampler;
  StepConfig step;  ///< With the least accumulation and recomputation where those are `auto`.
  MemoryBudget memory;
  ParameterGroups groups;
  std::unique_ptr<Schedule> schedule;
  SyncPlan sync;
  Metrics metrics;
  EarlyStoppingConfig early_stopping;
  std::optional<ProfiledSteps> profiled_steps;
  std::string export_format = "onnx";  ///< Of the run's result.
  std::vector<std::string> warnings;

 private:
  Job(const Setting& resolved, JobData data, Purpose purpose);
  void choose_export_format();
  void settle_labels();
  void collect_warnings(std::vector<std::string> of_model);

  bool is_probed_ = true;
};

// The keys of the model's fingerprints in a job's `identity`.
inline constexpr const char* kImportedContent = "the content of the file in model.onnx";

/// Calls `open` on every rank, but has rank 0 alone list and index the data. It starts from the
/// indexes in a run folder, if that has something to resume from. All ranks call this together.
void with_shared_indexes(Communicator& communicator, const std::filesystem::path& run,
                         const std::function<void(Indexes&)>& open);

}  // namespace tutti
