#pragma once

// Saves, prunes and loads checkpoints, atomically and with checksums. train/state/ decides what
// goes into them.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "io/checkpoint/run_state.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/dataset/dataset.h"

namespace tutti {

/// All that resuming, evaluating or exporting a run needs.
struct Checkpoint {
  int64_t step = 0;     ///< How many steps are done.
  int64_t samples = 0;  ///< How many samples they used.
  int world_size = 1;
  std::string config;                           ///< The resolved config's text.
  std::map<std::string, std::string> settings;  ///< What must not change on resuming.
  Fields fields;  ///< Of the samples: their names, roles, types and classes' names.
  Preparation preparation;
  RunState state;
  /// Each is a file GROUP.safetensors, so a name has only letters, digits, '_' and '-'.
  std::map<std::string, NamedTensors> groups;
};

/// A checkpoint lacks a file, or one does not match its checksum.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// The one writer of a folder of checkpoints. It lists the folder once, so that a save costs the
/// same however many are kept.
class CheckpointWriter {
 public:
  /// Throws an `InputError` if the folder has a checkpoint of a newer format.
  CheckpointWriter(std::filesystem::path folder, int64_t keep);

  /// Writes FOLDER/step-NNNNNN, whole or not at all, in place of any for the same step. Only then
  /// does it delete earlier ones, leaving `keep` with the new one. The newest up to `healthy_step`,
  /// the last step known to be from before any divergence, always stays. A failure is an `IoError`
  /// and harms no earlier checkpoint.
  void save(const Checkpoint& checkpoint, int64_t healthy_step);
  /// Writes FOLDER/step-NNNNNN-LABEL, which is never resumed from or deleted, and returns its path.
  std::filesystem::path save_aside(const Checkpoint& checkpoint, std::string_view label);
  /// Gives every checkpoint after a step such a name.
  void set_aside_after(int64_t step, std::string_view label);

 private:
  void publish(const std::filesystem::path& path, const Checkpoint& checkpoint);
  void prune(int64_t step, int64_t healthy_step);
  void discard(const std::filesystem::path& path);

  std::filesystem::path folder_;
  int64_t keep_;
  std::set<int64_t> steps_;
  std::vector<std::filesystem::path> litter_;  ///< What is to be deleted after the next save.
};

/// The step of the newest checkpoint in a folder, whether or not that is valid.
std::optional<int64_t> newest_checkpoint_step(const std::filesystem::path& folder);

/// Whether a folder is a checkpoint, valid or not.
bool has_manifest(const std::filesystem::path& path);

/// Reads and verifies one checkpoint. Throws `DamagedCheckpoint`, a plain `InputError` if a newer
/// tutti wrote it, or an `IoError` if it is there but cannot be read.
Checkpoint load_checkpoint(const std::filesystem::path& path);

struct CheckpointSearch {
  struct Skipped {
    std::filesystem::path path;
    std::string reason;  ///< A whole message, which names the file at fault.
  };

  std::optional<Checkpoint> checkpoint;
  std::filesystem::path path;    ///< Of `checkpoint`.
  std::vector<Skipped> skipped;  ///< The damaged ones that are newer, newest first.
};

/// Loads the newest checkpoint in a folder, up to `last_step`, that is not damaged. The folder need
/// not exist, and nothing in it changes. Faults other than damage are thrown.
CheckpointSearch newest_valid_checkpoint(const std::filesystem::path& folder,
                                         int64_t last_step = INT64_MAX);

}  // namespace tutti
