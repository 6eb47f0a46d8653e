#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "io/file.h"
#include "io/record.h"

namespace tutti {

/// Where a run keeps its files. Nothing on the disk changes before `claim`.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path config() const { return path_ / "config.yaml"; }
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path summary() const { return path_ / "summary.json"; }
  std::filesystem::path model() const { return path_ / "model.onnx"; }
  /// A copy of the ONNX file that the run started from.
  std::filesystem::path imported_model() const { return path_ / "imported.onnx"; }
  std::filesystem::path checkpoints() const { return path_ / "checkpoints"; }
  std::filesystem::path samples() const { return path_ / "samples"; }
  std::filesystem::path profile() const { return path_ / "profile.json"; }
  std::filesystem::path data_index() const { return path_ / "data.index"; }
  std::filesystem::path skipped_samples() const { return path_ / "skipped.txt"; }
  std::filesystem::path tensorboard() const { return path_ / "tensorboard"; }
  std::filesystem::path times() const { return path_ / "times.json"; }
  std::filesystem::path confusion() const { return path_ / "confusion.json"; }
  std::filesystem::path environment() const { return path_ / "environment.jsonl"; }
  std::filesystem::path status() const { return path_ / "status.json"; }
  std::filesystem::path contact() const { return path_ / ".health"; }
  std::filesystem::path stop_request() const { return path_ / ".stop"; }
  std::filesystem::path logs() const { return path_ / "logs"; }
  std::filesystem::path launch_config() const { return path_ / "launch.yaml"; }
  std::filesystem::path slurm_config() const { return path_ / "slurm.yaml"; }
  std::filesystem::path slurm_script() const { return path_ / "slurm.sbatch"; }
  std::filesystem::path slurm_log() const { return path_ / "slurm.log"; }
  std::filesystem::path slurm_failures() const { return path_ / ".slurm_failures"; }

  /// Creates the folder and makes this its only writer, until this object or the process ends in
  /// whatever way. Throws an `InputError` if another job has it, if it cannot be created, or if
  /// no run has used it and yet it holds a file that a run would overwrite.
  void claim();
  /// The same for a launcher, which keeps others out while it lets its own ranks claim the folder.
  void claim_for_launcher();
  bool was_claimed() const;
  /// Whether a job or a launcher has claimed it and is still alive.
  bool is_in_use() const;
  bool has_stop_request() const;

  // These replace their file atomically, as `write_file_atomically` does for any other.
  void write_config(std::string_view yaml) const;
  void write_summary(const Record& record) const;

 private:
  std::filesystem::path lock_file() const { return path_ / ".lock"; }
  std::filesystem::path launcher_lock_file() const { return path_ / ".launcher"; }
  std::unique_ptr<File> take_lock(const std::filesystem::path& file) const;
  void refuse_foreign_files() const;

  std::filesystem::path path_;
  std::unique_ptr<File> lock_;
};

}  // namespace tutti
