#pragma once

// A job's hold on its run folder: it finds what to resume from, refuses another run's folder, and
// saves checkpoints in the background. Rank 0 decides, and all ranks read and write.

#include <span>
#include "dist/agreement.h"
#include "io/checkpoint/checkpoint.h"
#include "io/run/reporter.h"
#include "train/eval/early_stopping.h"
#include "train/state/data_guard.h"
#include "train/state/distributed_state.h"
#include "train/step/step_plan.h"

namespace tutti {

/// The newest valid checkpoint in a folder, with a warning for each newer one that is damaged.
/// Throws an `InputError` if there are checkpoints but none is valid.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step = INT64_MAX,
                                          const Verifier& verify = verify_files);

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
  bool is_elastic;  ///< Whether another rank may have to take rank 0's place.
};

/// Where a run starts.
struct ResumePoint {
  int64_t step = 0;
  bool has_results = false;  ///< Whether the model and the summary were written after that step.
  bool has_other_export = false;  ///< Whether those are of other weights than the job would export.
  bool has_best = false;
  RunState state;
};

/// All ranks make each call together, unless it says otherwise.
class Checkpointer {
 public:
  /// It does nothing yet. The plan must outlive this.
  Checkpointer(CheckpointConfig config, RunFolder folder, const StepPlan& plan, RunDescription run,
               Communicator& communicator, Reporter& reporter);

  /// Claims the folder and finds what to resume from. Throws a `JobError` if the folder holds
  /// another run.
  const ResumePoint& claim();
  /// For a run that will not go on. Throws an error that names a training file which has changed.
  void require_same_data() const;

  /// Only rank 0 may write to it.
  const RunFolder& folder() const { return folder_; }
  const ResumePoint& start() const { return start_; }
  /// The checkpoint to resume from, on the ranks that see it. It lasts until `begin`.
  const std::optional<Checkpoint>& resumed() const { return resumed_; }
  /// Says what has changed since then. `has_averaged` is what `DistributedState::restore` gave.
  void report_resumption(int ranks, bool has_averaged) const;

  /// Takes the folder back to the resumed step, records the config, and writes the frozen weights,
  /// which all checkpoints share, unless they are there.
  void begin(const FileContents& frozen);
  /// Writes the model as it is now, for all later checkpoints and for the export.
  void keep_best(const DistributedState& state);
  /// Writes a checkpoint, once the one before is complete. Waiting for the disk, `sync_logs` and
  /// the commit then run in the background.
  void save(int64_t step, RunState progress, const DistributedState& state,
            std::function<void()> sync_logs);
  /// Returns once the latest checkpoint is complete.
  void wait();
  /// That one, on the ranks that see it.
  std::optional<Checkpoint> open_latest();
  /// Throws the error of a save in the background, if that has failed, or of a lost folder. Each
  /// rank calls this on its own.
  void check_saving();
  /// Lets a rerun with other optimiser settings go back to the checkpoint of `healthy_step`, and
  /// sets the best weights aside, which may be from after that.
  void record_divergence(int64_t healthy_step, const EarlyStoppingState& scores);

  // These are for an elastic job, and each rank calls them on its own.

  /// Goes on with other ranks. A save that still waits for a lost one is given up.
  void regroup(Communicator& communicator);
  /// What a rank needs to know to become rank 0.
  Json handover() const;
  void adopt(const Json& handover);
  /// Makes this rank the one that writes. It reads no checkpoint.
  void take_over();

 private:
  /// Files that later checkpoints link to: in a scratch folder until the first of those is
  /// committed, and then in the latest.
  struct Shared {
    CheckpointFiles files;
    std::string scratch_name;
    std::shared_ptr<const std::filesystem::path> scratch;  ///< Only rank 0 has it.
  };

  RankFiles& files();
  Shared write_lasting(const FileContents& contents);
  Checkpoint describe(int64_t step, RunState progress) const;
  void commit(Checkpoint checkpoint, const Shared& own, std::span<const Shared> linked);
  void find_start(const Verifier& verify);
  Facts identity_before() const;
  void refuse_other_run() const;
  Shared group_of_resumed(const std::string& group) const;
  std::filesystem::path set_best_aside(Checkpoint checkpoint, const Shared& best);
  void link(const Shared& shared, const std::filesystem::path& folder) const;
  void rewind_folder();
  Shared write_shared(const FileContents& contents);
  void on_first_rank(const std::function<void()>& work) const;

  CheckpointConfig config_;
  const StepPlan& plan_;
  RunDescription run_;
  Communicator* communicator_;
  Reporter& reporter_;
  RunFolder folder_;
  ResumePoint start_;
  std::optional<Checkpoint> resumed_;

  // These are rank 0's.
  std::optional<CheckpointWriter> checkpoints_;
  bool has_diverged_ = false;
  bool goes_back_ = false;    ///< To the checkpoint from before the divergence.
  Shared incomparable_best_;  ///< By another metric or evaluation set.
  std::optional<DataGuard> data_guard_;
  std::filesystem::path latest_;  ///< That is complete. A save in the background changes it.

  int64_t saved_step_ = 0;
  Shared frozen_;
  Shared best_;

  std::optional<RankFiles> files_;  ///< Last, so that a save ends before the folder is let go.
};

}  // namespace tutti
