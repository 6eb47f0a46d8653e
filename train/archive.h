#pragma once

#include <future>
#include <optional>

#include "io/checkpoint/checkpoint.h"
#include "io/event_log.h"
#include "io/metrics_log.h"
#include "io/run_folder.h"
#include "train/data_guard.h"
#include "train/job.h"
#include "train/ledger.h"
#include "train/reporter.h"

namespace tutti {

/// The newest sound checkpoint in a folder, with a warning for each newer one that is damaged.
/// Throws an `InputError` if there are checkpoints but none is sound.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step = INT64_MAX);

/// A job's run folder as rank 0 keeps it.
class Archive {
 public:
  /// Resolves a checkpoint's config as this release would, or gives null. That supplies the
  /// settings which the release that saved it did not have.
  using Reread = std::function<Setting(const std::string& config_text)>;

  /// Claims the folder and finds what to resume from. Throws an `InputError` if the folder holds
  /// another run than the job's.
  Archive(const Job& job, std::string config_text, const Reread& reread, Reporter& reporter);

  const RunFolder& folder() const { return folder_; }
  /// The checkpoint to resume from, or null. It lasts until `begin`.
  const Checkpoint* resumed() const { return resumed_ ? &*resumed_ : nullptr; }
  /// Whether the run that is resumed wrote its model and summary after its last checkpoint.
  bool has_results() const;
  /// Whether those are of other weights than the job would export.
  bool has_other_export() const;
  bool has_best() const { return !best_.empty(); }

  /// Takes the folder back to the resumed step, and records the config.
  void begin();
  void log(int64_t step, std::string_view split, const Record& record) const;
  /// Copies the model as it is now, for all later checkpoints and for the export.
  void keep_best();
  /// Gives the model those weights.
  void restore_best() const;
  /// That of step 0 shows the inputs.
  void write_sample(int64_t step, const Sample& sample) const;
  /// Copies the tensors and writes them in the background, once the save before is done. If it
  /// `waits`, it writes them as they are, and returns when they are on the disk.
  void save(int64_t step, int64_t healthy_step, int world_size, Counters counters,
            std::map<std::string, NamedTensors> groups, bool waits);
  /// Throws the error of a save in the background, if that has failed, or of a lost folder.
  void check_saving();
  /// Lets a rerun with other optimiser settings go back to the checkpoint from before that.
  void record_divergence(int64_t healthy_step);
  /// Writes the model as that of the given step, and then the summary, whose presence marks the run
  /// as finished.
  void finish(int64_t step, const Record& summary) const;

 private:
  Facts settings_before(const Reread& reread) const;
  void refuse_other_run(Facts before) const;
  void set_best_aside();
  void write_inputs() const;

  const Job& job_;
  std::string config_text_;
  Reporter& reporter_;
  RunFolder folder_;
  std::optional<CheckpointWriter> checkpoints_;
  bool has_diverged_ = false;
  bool goes_back_ = false;  ///< To before that.
  std::optional<Checkpoint> resumed_;
  std::optional<MetricsLog> metrics_;
  std::optional<EventLog> events_;
  std::optional<DataGuard> data_guard_;
  NamedTensors best_;
  std::future<void> saving_;  ///< Last, so that it ends before the folder is let go.
};

}  // namespace tutti
