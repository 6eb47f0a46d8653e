#pragma once

#include <future>
#include <optional>

#include "io/checkpoint/checkpoint.h"
#include "io/event_log.h"
#include "io/metrics_log.h"
#include "io/run_folder.h"
#include "train/job.h"
#include "train/ledger.h"
#include "train/reporter.h"

namespace tutti {

/// The newest sound checkpoint in a folder, with a warning for each newer one that is damaged.
/// Throws an `InputError` if there are checkpoints but none is sound.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter);

/// A job's run folder as rank 0 keeps it.
class Archive {
 public:
  /// Claims the folder and finds what to resume from.
  Archive(const Job& job, std::string config_text, Reporter& reporter);

  const RunFolder& folder() const { return folder_; }
  /// The checkpoint to resume from, or null. It lasts until `begin`.
  const Checkpoint* resumed() const { return resumed_ ? &*resumed_ : nullptr; }
  /// Whether the run that is resumed wrote its model and summary after its last checkpoint.
  bool has_results() const;
  bool has_best() const { return !best_.empty(); }

  /// Throws an `InputError` unless the job is the one that is to be resumed. That one's config, if
  /// given, supplies the settings that the release which saved it did not have.
  void check_resumable(const Setting& earlier) const;

  /// Takes the folder back to the resumed step, and records the config.
  void begin();
  void log(int64_t step, std::string_view split, const Record& record) const;
  /// Copies the model as it is now, for all later checkpoints and for the export.
  void keep_best();
  /// That of step 0 shows the inputs.
  void write_sample(int64_t step, const Sample& sample) const;
  /// Copies the tensors and writes them in the background, once the save before is done. If it
  /// `waits`, it writes them as they are, and returns when they are on the disk.
  void save(int64_t step, int world_size, Counters counters,
            std::map<std::string, NamedTensors> groups, bool waits);
  /// Throws the error of a save in the background, if that has failed.
  void check_saving();
  /// Writes the best model if one was kept, or else the present one, as that of the given step.
  /// Then it writes the summary, whose presence marks the run as finished.
  void finish(int64_t step, const Record& summary) const;

 private:
  void write_inputs() const;

  const Job& job_;
  std::string config_text_;
  RunFolder folder_;
  std::optional<Checkpoint> resumed_;
  std::optional<MetricsLog> metrics_;
  std::optional<EventLog> events_;
  NamedTensors best_;
  std::future<void> saving_;  ///< Last, so that it ends before the folder is let go.
};

}  // namespace tutti
