#include "io/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "core/error.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {

bool RunFolder::was_claimed() const {
  std::error_code unreadable;
  return std::filesystem::exists(lock_file(), unreadable);
}

bool RunFolder::is_in_use() const {
  return std::ranges::any_of(
      std::array{lock_file(), launcher_lock_file()}, [](const std::filesystem::path& file) {
        return std::filesystem::exists(file) &&
               ::flock(File(file, O_RDONLY).descriptor(), LOCK_SH | LOCK_NB) != 0;
      });
}

bool RunFolder::has_stop_request() const {
  std::error_code unreadable;
  return std::filesystem::exists(stop_request(), unreadable);
}

void RunFolder::refuse_foreign_files() const {
  if (was_claimed()) return;
  std::error_code unreadable;
  // A copy of a run may have left the hidden file behind.
  for (const auto& entry : std::filesystem::directory_iterator(checkpoints(), unreadable)) {
    if (has_manifest(entry)) return;
  }
  for (const std::filesystem::path& file :
       {config(), metrics(), summary(), model(), imported_model(), status(), launch_config(),
        slurm_config(), slurm_script(), data_index(), skipped_samples(), profile(), times(),
        confusion(), environment()}) {
    if (!std::filesystem::exists(file, unreadable)) continue;
    throw InputError(
        fmt::format("{} is not from a run, and would be overwritten; move it, or choose another "
                    "'output'",
                    file.string()));
  }
}

void RunFolder::claim() {
  if (lock_ != nullptr) return;
  refuse_foreign_files();
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (!error && ::access(path_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw InputError(fmt::format("cannot write to the run folder {}: {}; choose another 'output'",
                                 path_.string(), error.message()));
  }
  lock_ = take_lock(lock_file());
  remove_partial_files(path_);
}

void RunFolder::claim_for_launcher() {
  const bool is_known = was_claimed();
  // Another launcher's ranks may be about to claim it, so that launcher is looked for first.
  std::unique_ptr<File> own = is_known ? take_lock(launcher_lock_file()) : nullptr;
  claim();
  lock_ = is_known ? std::move(own) : take_lock(launcher_lock_file());
}

// The file is never deleted: a job that had opened it by then would lock a file without a name.
std::unique_ptr<File> RunFolder::take_lock(const std::filesystem::path& file) const {
  auto lock = std::make_unique<File>(file, O_RDWR | O_CREAT);
  // `is_in_use` holds the lock for an instant too.
  for (int tries_left = 5; ::flock(lock->descriptor(), LOCK_EX | LOCK_NB) != 0; --tries_left) {
    if (errno != EWOULDBLOCK) lock->fail("lock");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (tries_left > 0) continue;
    throw InputError(
        fmt::format("the run folder {} is in use by another job; wait for it to end, or choose "
                    "another 'output'",
                    path_.string()));
  }
  return lock;
}

void RunFolder::write_config(std::string_view yaml) const { write_file_atomically(config(), yaml); }

void RunFolder::write_summary(const Record& record) const {
  write_file_atomically(summary(), record.indented_json());
}

}  // namespace tutti
