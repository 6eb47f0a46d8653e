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

/// One of a checkpoint's safetensors files: GROUP, or GROUP.rank-N for what one rank holds of it.
struct CheckpointFile {
  std::string name;  ///< Without the extension.
  uint64_t size = 0;
  uint64_t checksum = 0;

  std::string group() const { return name.substr(0, name.find('.')); }
  /// Throws unless the name has only letters, digits, '_', '-' and '.'.
  std::filesystem::path path_in(const std::filesystem::path& folder) const;
};
using CheckpointFiles = std::vector<CheckpointFile>;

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
  CheckpointFiles files;

  // Once it is opened:
  std::filesystem::path path;
  std::map<std::string, LazyTensors> groups;
  std::string damage_to_best;  ///< If there is any, the group "best" and its files are left out.

  /// The group "model" or "best", with the frozen weights.
  LazyTensors model(const std::string& group = "model") const;
};

// The group "ranks" has the ranks' own copies of tensors, and int64 [ranks, ...] of their roles.
inline std::string name_of_copy(const std::string& name, int rank) {
  return name + "@" + std::to_string(rank);
}
inline constexpr const char* kSeats = "seats";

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

  /// Makes an empty folder inside, for the files of the next checkpoint or for some that later ones
  /// will share. It is deleted with the last copy of the result, unless it has been committed.
  std::shared_ptr<const std::filesystem::path> make_scratch();
  /// The same for one that an earlier writer has made, and that may be gone. Call it first.
  std::shared_ptr<const std::filesystem::path> adopt_scratch(const std::string& name);
  std::filesystem::path path_for(int64_t step) const;
  /// Makes a folder that has the checkpoint's files, all on the disk, into FOLDER/step-NNNNNN,
  /// whole or not at all, in place of any for the same step. Only then does it delete earlier ones,
  /// leaving `keep` with the new one. The newest up to `healthy_step`, the last step known to be
  /// from before any divergence, always stays. A failure is an `IoError` and harms no earlier
  /// checkpoint.
  void commit(const std::filesystem::path& scratch, const Checkpoint& checkpoint,
              int64_t healthy_step);
  /// Makes it FOLDER/step-NNNNNN-LABEL, which is never resumed from or deleted, and returns that.
  std::filesystem::path commit_aside(const std::filesystem::path& scratch,
                                     const Checkpoint& checkpoint, std::string_view label);
  /// Gives every checkpoint after a step such a name.
  void set_aside_after(int64_t step, std::string_view label);

 private:
  void publish(const std::filesystem::path& scratch, const std::filesystem::path& path,
               const Checkpoint& checkpoint);
  void prune(int64_t step, int64_t healthy_step);

  std::filesystem::path folder_;
  int64_t keep_;
  std::set<int64_t> steps_;
  std::vector<std::filesystem::path> litter_;      ///< What is to be deleted after the next save.
  std::vector<std::filesystem::path> unfinished_;  ///< And before it, to make room.
};

/// Writes one of a checkpoint's files, and does not wait for the disk.
CheckpointFile write_checkpoint_file(const File& file, std::string name, const Content& content);
/// Gives another folder the same file, without a copy where the file system has hard links.
void share_checkpoint_file(const CheckpointFile& file, const std::filesystem::path& from,
                           const std::filesystem::path& to);

/// The step of the newest checkpoint in a folder, whether or not that is valid.
std::optional<int64_t> newest_checkpoint_step(const std::filesystem::path& folder);

/// Whether a folder is a checkpoint, valid or not.
bool has_manifest(const std::filesystem::path& path);

/// Throws `DamagedCheckpoint` unless the files in a folder have their checksums.
void verify_files(const std::filesystem::path& folder, const CheckpointFiles& files);
using Verifier = std::function<void(const std::filesystem::path&, const CheckpointFiles&)>;
inline void trust_files(const std::filesystem::path& /*folder*/, const CheckpointFiles& /*files*/) {
}

/// Opens and verifies one checkpoint. Its tensors are read when they are needed. Throws
/// `DamagedCheckpoint`, a plain `InputError` if a newer tutti wrote it, or an `IoError` if it is
/// there but cannot be read.
Checkpoint open_checkpoint(const std::filesystem::path& path, const Verifier& verify = verify_files,
                           bool opens_best = true);

struct CheckpointSearch {
  struct Skipped {
    std::filesystem::path path;
    std::string reason;  ///< A whole message, which names the file at fault.
  };

  std::optional<Checkpoint> checkpoint;
  std::vector<Skipped> skipped;  ///< The damaged ones that are newer, newest first.
};

/// Opens the newest checkpoint in a folder, up to `last_step`, that is not damaged. The folder need
/// not exist, and nothing in it changes. Faults other than damage are thrown.
/// Checkpoints share the files of the best weights, so if those are all that is wrong with any, the
/// newest is opened without them.
CheckpointSearch newest_valid_checkpoint(const std::filesystem::path& folder,
                                         int64_t last_step = INT64_MAX,
                                         const Verifier& verify = verify_files);

}  // namespace tutti
