#pragma once

// The lock that gives a run folder one writer, on any file system.
//
// `flock` alone will not do: some mounts of Lustre and NFS lack it, and on others it holds only
// within one host. So the holder also has a lease: a file NAME.owner, created exclusively, which
// names the process and is touched every second. On the holder's own host the lease ends with the
// process. Other hosts wait until it has not been touched for `kLeaseTime`.

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <thread>

#include "io/files/file.h"

namespace tutti {

class FileLock {
 public:
  static constexpr std::chrono::seconds kLeaseTime{10};

  /// Null if a live process has the lock. That can take `kLeaseTime` to find out.
  static std::unique_ptr<FileLock> take(const std::filesystem::path& file);
  /// Whether a live process seems to have it. This does not wait.
  static bool is_taken(const std::filesystem::path& file);

  /// For `take`.
  explicit FileLock(const std::filesystem::path& file);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False once the lease is deleted, or was taken over while this process was suspended.
  bool is_held();
  /// The same as of the last renewal, which costs nothing to ask.
  bool was_held() const { return is_held_; }

 private:
  bool take_lease();
  void renew_until(const std::stop_token& stop);

  File file_;
  std::filesystem::path lease_;
  std::string signature_;
  std::atomic<bool> is_held_ = false;
  std::jthread renewing_;
};

}  // namespace tutti
