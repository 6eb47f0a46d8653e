#pragma once

// Rank 0's hold on a run folder: it finds what to resume from, refuses another run's folder, and
// saves checkpoints in the background.

#include <future>
#include "dist/agreement.h"
#include "io/checkpoint/checkpoint.h"
#include "io/run/reporter.h"
#include "train/eval/early_stopping.h"
#include "train/state/data_guard.h"
#include "train/step/step_plan.h"

namespace tutti {

/// The newest valid checkpoint in a folder, with a warning for each newer one that is damaged.
/// Throws an `InputError` if there are checkpoints but none is valid.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step = INT64_MAX);

/// From the section `checkpoint`.
struct CheckpointConfig {
  std::filesystem::path folder;
  std::optional<int64_t> every_steps;
  std::optional<double> every_seconds;
  int64_t keep = 1;
  bool exports_best = false;
};

/// What a run's checkpoints record of it besides its state, and what it is compared by on resuming.
struct RunDescription {
  std::string config_text;
  Facts identity;  ///< What a resumed run must have in common with its checkpoint.
  /// The settings' part of an identity, from a stored config's text as this release reads it. That
  /// supplies the keys which the release that saved it did not have.
  std::function<Facts(const std::string&)> settings_of;
  const Preparation& preparation;
  const Indexes& indexes;
  const Pipeline* evaluation;
  EarlyStoppingConfig early_stopping;
};

class Checkpointer {
 public:
  /// Claims the folder and finds what to resume from. Throws an `InputError` if the folder holds
  /// another run. The plan must outlive this.
  Checkpointer(CheckpointConfig config, const StepPlan& plan, RunDescription run,
               Reporter& reporter);

  const RunFolder& folder() const { return folder_; }
  /// The checkpoint to resume from, or null. It lasts until `begin`.
  const Checkpoint* resumed() const { return resumed_ ? &*resumed_ : nullptr; }
  /// Whether the run that is resumed wrote its model and summary after its last checkpoint.
  bool has_results() const;
  /// Whether that run exported other weights than this job would: its last for its best, say.
  bool has_other_export() const;
  bool has_best() const { return !best_.empty(); }

  /// Takes the folder back to the resumed step, and records the config.
  void begin();
  /// Copies the model as it is now, for all later checkpoints and for the export.
  void keep_best();
  /// Gives the model those weights.
  void restore_best() const;

  struct Snapshot {
    int64_t step;
    int world_size;
    RunState state;
    std::map<std::string, NamedTensors> groups;
  };
  /// Copies the tensors and writes them in the background, once the save before is done and
  /// `sync_logs` has run. If it `waits`, it writes them as they are, and returns when they are on
  /// disk.
  void save(Snapshot snapshot, bool waits, std::function<void()> sync_logs);
  /// Throws the error of a save in the background, if that has failed, or of a lost folder.
  void check_saving();
  /// Lets a rerun with other optimiser settings go back to the checkpoint of `healthy_step`.
  void record_divergence(int64_t healthy_step);

 private:
  Facts identity_before() const;
  void refuse_other_run() const;
  void set_best_aside();

  CheckpointConfig config_;
  const StepPlan& plan_;
  RunDescription run_;
  Reporter& reporter_;
  RunFolder folder_;
  std::optional<CheckpointWriter> checkpoints_;
  bool has_diverged_ = false;
  bool goes_back_ = false;  ///< To the checkpoint from before the divergence.
  std::optional<Checkpoint> resumed_;
  std::optional<DataGuard> data_guard_;
  NamedTensors best_;
  std::future<void> saving_;  ///< Last, so that it ends before the folder is let go.
};

}  // namespace tutti
