#include "io/run/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/base/error.h"
#include "io/checkpoint/checkpoint.h"
#include "io/files/file_lock.h"

namespace tutti {
namespace {

constexpr std::string_view kFencePrefix = ".fence-";

}  // namespace

bool RunFolder::was_claimed() const {
  std::error_code unreadable;
  return std::filesystem::exists(lock_file(), unreadable);
}

bool RunFolder::is_in_use() const {
  return FileLock::is_taken(lock_file()) || FileLock::is_taken(launcher_lock_file());
}

bool RunFolder::is_held(bool is_cached) const {
  std::error_code gone;
  if (is_borrowed_) return is_cached || exists(root_, gone);
  return lock_ != nullptr && (is_cached ? lock_->was_held() : lock_->is_held());
}

void RunFolder::require_held(bool is_cached) const {
  if (is_held(is_cached)) return;
  throw IoError(fmt::format(
      "the run folder {} has been deleted, or another job has taken it while this one stood still",
      path_.string()));
}

bool RunFolder::has_stop_request() const {
  std::error_code unreadable;
  return std::filesystem::exists(stop_request(), unreadable);
}

std::vector<std::filesystem::path> RunFolder::usual_files() const {
  return {config(),         metrics(),         summary(),      model(),        imported_model(),
          status(),         launch_config(),   slurm_config(), slurm_script(), data_index(),
          data_checksums(), skipped_samples(), profile(),      times(),        confusion(),
          class_figures(),  divergence(),      environment(),  join_token(),   membership()};
}

void RunFolder::refuse_foreign_files() const {
  if (was_claimed()) return;
  std::error_code unreadable;
  // A copy of a run may have left the hidden file behind.
  for (const auto& entry : std::filesystem::directory_iterator(checkpoints(), unreadable)) {
    if (has_manifest(entry)) return;
  }
  for (const std::filesystem::path& file : usual_files()) {
    if (!std::filesystem::exists(file, unreadable)) continue;
    throw InputError(
        fmt::format("{} is not from a run, and would be overwritten; move it, or choose another "
                    "'output'",
                    file.string()));
  }
}

void RunFolder::refuse_foreign_folders() const {
  std::error_code unreadable;
  for (const std::filesystem::path& folder : {hf_model(), adapter()}) {
    if (!exists(folder, unreadable) || newest_checkpoint_step(checkpoints())) continue;
    throw InputError(
        fmt::format("{} is not from this run, and would be replaced; choose another 'output'",
                    folder.string()));
  }
}

void RunFolder::open() {
  refuse_foreign_files();
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (!error && ::access(path_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw InputError(fmt::format("cannot write to the run folder {}: {}; choose another 'output'",
                                 path_.string(), error.message()));
  }
  opened_ = std::make_shared<File>(path_, O_RDONLY | O_DIRECTORY);
  root_ = opened_->lasting_path();
}

void RunFolder::claim() {
  if (lock_ != nullptr || is_borrowed_) return;
  open();
  lock_ = take_lock(lock_file());
  remove_partial_files(root_);
}

void RunFolder::claim_for_launcher() {
  open();
  // Another launcher's ranks may be about to claim it, so that launcher is looked for first.
  std::shared_ptr<FileLock> own = take_lock(launcher_lock_file());
  const std::shared_ptr<FileLock> of_ranks = take_lock(lock_file());
  remove_partial_files(root_);
  lock_ = std::move(own);
}

std::string RunFolder::add_fence() const {
  std::random_device entropy;
  std::string name = fmt::format("{}{:08x}{:08x}", kFencePrefix, entropy(), entropy());
  std::error_code error;
  std::filesystem::create_directory_symlink(".", root_ / name, error);
  if (error) throw_io_error("create", root_ / name, error);
  return name;
}

void RunFolder::remove_fence(const std::string& name) const {
  std::error_code absent;
  if (name.starts_with(kFencePrefix)) std::filesystem::remove(root_ / name, absent);
}

void RunFolder::remove_fences() const {
  std::error_code absent;
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator(root_, absent))
    remove_fence(entry.filename());
}

bool RunFolder::borrow(const std::string& fence) {
  std::error_code unseen;
  if (fence.empty() || !exists(path_ / fence, unseen)) return false;
  opened_ = std::make_shared<File>(path_, O_RDONLY | O_DIRECTORY);
  root_ = opened_->lasting_path() / fence;
  return is_borrowed_ = true;
}

std::vector<std::filesystem::path> RunFolder::own_entries() const {
  if (!was_claimed() && !newest_checkpoint_step(checkpoints())) return {};
  std::vector<std::filesystem::path> entries = usual_files();
  // A run has one result, so beside an ONNX file these are someone else's.
  if (!exists(model())) entries.insert(entries.end(), {weights(), hf_model(), adapter()});
  entries.insert(entries.end(), {withdrawn_summary(), launch_hosts(), slurm_log(), slurm_failures(),
                                 samples(), tensorboard(), logs(), checkpoints()});
  std::erase_if(entries, [](const auto& entry) { return !exists(symlink_status(entry)); });
  return entries;
}

std::optional<std::filesystem::path> RunFolder::move_aside() const {
  if (own_entries().empty()) return std::nullopt;
  RunFolder held(path_);
  held.claim_for_launcher();
  const std::filesystem::path own = canonical(path_);
  std::filesystem::path aside;
  for (int number = 1; aside.empty() || exists(symlink_status(aside)); ++number)
    aside = fmt::format("{}.{}", own.string(), number);
  std::error_code error;
  create_directory(aside, own, error);
  if (error) throw_io_error("create", aside, error);
  for (const std::filesystem::path& entry : own_entries()) {
    rename(entry, aside / entry.filename(), error);
    if (error) throw_io_error("move aside", entry, error);
  }
  return aside;
}

bool RunFolder::move_back(const std::filesystem::path& aside) const {
  if (is_in_use()) return false;
  RunFolder held(path_);
  held.claim_for_launcher();
  if (exists(config()) || exists(metrics()) || newest_checkpoint_step(checkpoints())) return false;
  std::error_code error;
  for (const std::filesystem::path& file : usual_files()) remove(file, error);
  remove(launch_hosts(), error);
  remove_all(logs(), error);
  const std::vector<std::filesystem::path> entries(std::filesystem::directory_iterator(aside), {});
  for (const std::filesystem::path& entry : entries) {
    rename(entry, root_ / entry.filename(), error);
    if (error) throw_io_error("move back", entry, error);
  }
  remove(aside, error);
  return true;
}

std::shared_ptr<FileLock> RunFolder::take_lock(const std::filesystem::path& file) const {
  if (std::unique_ptr<FileLock> lock = FileLock::take(file)) return lock;
  throw InputError(fmt::format(
      "the run folder {} is in use by another job; wait for it to end, or choose another 'output'",
      path_.string()));
}

void RunFolder::write_config(std::string_view yaml) const { write_file_atomically(config(), yaml); }

void RunFolder::write_summary(const Json& record) const {
  write_file_atomically(withdrawn_summary(), to_json_text(record, 2));
  std::error_code error;
  std::filesystem::rename(withdrawn_summary(), summary(), error);
  if (error) throw_io_error("replace", summary(), error);
  sync_folder(root_);
}

void RunFolder::withdraw_summary() const {
  std::error_code error;
  std::filesystem::rename(summary(), withdrawn_summary(), error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw_io_error("remove", summary(), error);
}

}  // namespace tutti
