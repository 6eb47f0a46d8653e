#pragma once

// The layout of a run's output folder, and the lock that gives it one writer.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/files/file.h"
#include "io/run/json.h"

namespace tutti {

class FileLock;

/// Where a run keeps its files. Nothing on the disk changes before `claim`. From then on the files'
/// paths lead to the folder that was claimed, even if it is moved; `shown` makes them readable.
/// Copies share the claim.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)), root_(path_) {}

  /// The path as it was given.
  const std::filesystem::path& path() const { return path_; }
  /// Where the folder is now.
  std::filesystem::path location() const { return shown(root_); }
  std::filesystem::path config() const { return root_ / "config.yaml"; }
  std::filesystem::path metrics() const { return root_ / "metrics.jsonl"; }
  std::filesystem::path summary() const { return root_ / "summary.json"; }
  std::filesystem::path model() const { return root_ / "model.onnx"; }
  /// The trained weights, of a model that ONNX cannot express.
  std::filesystem::path weights() const { return root_ / "model.safetensors"; }
  /// The result of a Hugging Face model, and of one with LoRA.
  std::filesystem::path hf_model() const { return root_ / "model"; }
  std::filesystem::path adapter() const { return root_ / "adapter"; }
  /// One of those four, by the name of its format.
  std::filesystem::path result_as(std::string_view format) const {
    if (format == "hf" || format == "peft") return format == "hf" ? hf_model() : adapter();
    return format == "onnx" ? model() : weights();
  }
  /// A copy of the ONNX file that the run started from.
  std::filesystem::path imported_model() const { return root_ / "imported.onnx"; }
  std::filesystem::path checkpoints() const { return root_ / "checkpoints"; }
  std::filesystem::path samples() const { return root_ / "samples"; }
  std::filesystem::path profile() const { return root_ / "profile.json"; }
  std::filesystem::path data_index() const { return root_ / "data.index"; }
  std::filesystem::path data_checksums() const { return root_ / "data.checksums"; }
  std::filesystem::path skipped_samples() const { return root_ / "skipped.txt"; }
  std::filesystem::path tensorboard() const { return root_ / "tensorboard"; }
  std::filesystem::path times() const { return root_ / "times.json"; }
  std::filesystem::path confusion() const { return root_ / "confusion.json"; }
  std::filesystem::path class_figures() const { return root_ / "classes.json"; }
  std::filesystem::path divergence() const { return root_ / "divergence.json"; }
  std::filesystem::path environment() const { return root_ / "environment.jsonl"; }
  std::filesystem::path status() const { return root_ / "status.json"; }
  std::filesystem::path contact() const { return root_ / ".health"; }
  std::filesystem::path join_token() const { return root_ / "join.token"; }
  std::filesystem::path membership() const { return root_ / "membership.jsonl"; }
  std::filesystem::path stop_request() const { return root_ / ".stop"; }
  std::filesystem::path logs() const { return root_ / "logs"; }
  std::filesystem::path group_logs(int group) const {
    return logs() / ("group-" + std::to_string(group));
  }
  std::filesystem::path launch_config() const { return root_ / "launch.yaml"; }
  std::filesystem::path launch_hosts() const { return root_ / "launch.hosts"; }
  std::filesystem::path launch_shell() const { return root_ / ".remote_shell"; }
  std::filesystem::path slurm_config() const { return root_ / "slurm.yaml"; }
  std::filesystem::path slurm_script() const { return root_ / "slurm.sbatch"; }
  std::filesystem::path slurm_log() const { return root_ / "slurm.log"; }
  std::filesystem::path slurm_failures() const { return root_ / ".slurm_failures"; }

  /// Creates the folder and makes this its only writer, until the last copy or the process ends
  /// in any way. Throws an `InputError` if another job has it, if it cannot be created, or if
  /// no run has used it and yet it holds a file that a run would overwrite.
  void claim();
  /// The same for a launcher, which keeps others out while it lets its own ranks claim the folder.
  void claim_for_launcher();
  /// The launcher of an elastic job keeps the claim, and lends it to each group through a fence: a
  /// link from the folder to itself. Removing that fails every later write of the group by name,
  /// however long it has stood still. This returns a new fence's name.
  std::string add_fence() const;
  void remove_fence(const std::string& name) const;
  void remove_fences() const;
  /// Takes the claim that a fence lends, if this process sees that. Returns whether it does.
  bool borrow(const std::string& fence);
  /// The files and folders here that a run has written, with its checkpoints last.
  std::vector<std::filesystem::path> own_entries() const;
  /// Moves those to the first of PATH.1, PATH.2 and so on that is free, and returns that, if there
  /// are any. Throws an `InputError` if a job has the folder.
  std::optional<std::filesystem::path> move_aside() const;
  /// Undoes that, unless a new run has begun here. What its launcher wrote is deleted. Returns
  /// whether it did.
  bool move_back(const std::filesystem::path& aside) const;
  /// Throws an `InputError` if no run has saved here, and yet `model/` or `adapter/` exists.
  void refuse_foreign_folders() const;
  /// Whether the claim still stands. It ends if the folder is deleted, or if another host takes
  /// this process for dead. With `is_cached` the answer is free, and up to a second old.
  bool is_held(bool is_cached = false) const;
  /// Throws an `IoError` unless it does.
  void require_held(bool is_cached = false) const;
  bool has_exported_model() const {
    return exists(model()) || exists(weights()) || exists(hf_model() / "config.json") ||
           exists(adapter() / "adapter_config.json");
  }
  bool was_claimed() const;
  /// Whether a job or a launcher has claimed it and is still alive.
  bool is_in_use() const;
  bool has_stop_request() const;

  // These replace their file atomically, as `write_file_atomically` does for any other.
  void write_config(std::string_view yaml) const;
  void write_summary(const Json& record) const;
  /// Marks the run as unfinished. The next summary gets the permissions of this one.
  void withdraw_summary() const;
  /// Whether the run has gone on since it was finished, and not diverged, so that its export is out
  /// of date.
  bool has_gone_on() const {
    return !exists(summary()) && exists(withdrawn_summary()) && !exists(divergence()) &&
           exists(checkpoints());
  }

 private:
  std::filesystem::path lock_file() const { return root_ / ".lock"; }
  std::filesystem::path launcher_lock_file() const { return root_ / ".launcher"; }
  std::filesystem::path withdrawn_summary() const { return root_ / ".summary.json"; }
  std::shared_ptr<FileLock> take_lock(const std::filesystem::path& file) const;
  void open();
  std::vector<std::filesystem::path> usual_files() const;
  void refuse_foreign_files() const;

  std::filesystem::path path_;
  std::filesystem::path root_;
  std::shared_ptr<const File> opened_;
  std::shared_ptr<FileLock> lock_;
  bool is_borrowed_ = false;
};

}  // namespace tutti
