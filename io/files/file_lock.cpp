#include "io/files/file_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <fstream>
#include <iterator>
#include <mutex>
#include <optional>
#include <sstream>
#include <vector>

#include "core/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A lease that is older than this by our own clock has ended, however the hosts' clocks differ.
constexpr auto kMostSkew = 10min;

fs::path lease_of(fs::path file) { return file += ".owner"; }

/// The same for any two processes that see each other in /proc.
std::string process_table() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code hidden;
  return fmt::format("{} {} {}\n", host.data(), boot,
                     fs::read_symlink("/proc/self/ns/pid", hidden).string());
}

/// What a process writes into its lease, or nothing if it has ended. Its start time tells it from
/// a later one with its number, and the inode tells the lock from a copy.
std::string signature_of(int64_t process, const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), line);
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  constexpr size_t kStartTime = 19;
  if (fields.size() <= kStartTime || fields[0] == "Z") return {};
  struct stat status{};
  ::stat(file.c_str(), &status);
  return fmt::format("{}{} {} {}\n", process_table(), process, fields[kStartTime], status.st_ino);
}

struct Lease {
  std::string signature;
  fs::file_time_type renewed;

  bool operator==(const Lease&) const = default;
  auto age() const { return fs::file_time_type::clock::now() - renewed; }

  /// Nothing if the holder is on another host.
  std::optional<bool> is_holder_alive(const fs::path& file) const {
    const std::string here = process_table();
    if (!signature.starts_with(here)) return std::nullopt;
    return signature == signature_of(std::strtoll(&signature[here.size()], nullptr, 10), file);
  }
};

/// Opening the file makes NFS ask its server for the time too.
std::optional<Lease> read_lease(const fs::path& lease) {
  std::string signature;
  std::getline(std::ifstream(lease), signature, '\0');
  std::error_code absent;
  const fs::file_time_type renewed = fs::last_write_time(lease, absent);
  return absent ? std::nullopt : std::optional(Lease{signature, renewed});
}

/// Any other failure means that the file system has no `flock`.
bool is_flocked_by_another(const File& file, int mode) {
  return ::flock(file.descriptor(), mode | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool is_renewed(const fs::path& file, const Lease& seen) {
  if (seen.age() > kMostSkew) return false;
  const auto deadline = std::chrono::steady_clock::now() + FileLock::kLeaseTime;
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100ms);
    if (const std::optional<Lease> now = read_lease(file); now != seen) return now.has_value();
  }
  return false;
}

}  // namespace

// The file is never deleted: a job that had opened it by then would lock a file without a name.
FileLock::FileLock(const fs::path& file)
    : file_(file, O_RDWR | O_CREAT),
      lease_(lease_of(file)),
      signature_(signature_of(::getpid(), file)) {}

std::unique_ptr<FileLock> FileLock::take(const fs::path& file) {
  auto lock = std::make_unique<FileLock>(file);
  // `is_taken` holds the lock for an instant too.
  for (int tries_left = 5; is_flocked_by_another(lock->file_, LOCK_EX); --tries_left) {
    if (tries_left == 0) return nullptr;
    std::this_thread::sleep_for(20ms);
  }
  if (const std::optional<Lease> lease = read_lease(lock->lease_)) {
    const std::optional<bool> is_alive = lease->is_holder_alive(file);
    if (is_alive ? *is_alive : is_renewed(lock->lease_, *lease)) return nullptr;
    if (read_lease(lock->lease_) == lease) ::unlink(lock->lease_.c_str());
  }
  return lock->take_lease() ? std::move(lock) : nullptr;
}

bool FileLock::take_lease() {
  std::optional<File> lease;
  try {
    lease.emplace(lease_, O_WRONLY | O_CREAT | O_EXCL);
    lease->write(signature_);
  } catch (const IoError&) {
    if (lease) ::unlink(lease_.c_str());
    if (read_lease(lease_)) return false;
    throw;
  }
  is_held_ = true;
  renewing_ = std::jthread([this](const std::stop_token& stop) { renew_until(stop); });
  return true;
}

void FileLock::renew_until(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  while (!alarm.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); }) && is_held())
    ::utimensat(AT_FDCWD, lease_.c_str(), nullptr, 0);
}

FileLock::~FileLock() {
  renewing_ = {};
  if (is_held()) ::unlink(lease_.c_str());
}

// A file server that does not answer is no proof of a loss.
bool FileLock::is_held() {
  const std::optional<Lease> lease = read_lease(lease_);
  std::error_code unknown;
  if (lease ? !lease->signature.empty() && lease->signature != signature_
            : fs::status(lease_, unknown).type() == fs::file_type::not_found) {
    is_held_ = false;
  }
  return is_held_;
}

bool FileLock::is_taken(const fs::path& file) {
  if (!fs::exists(file)) return false;
  if (is_flocked_by_another(File(file, O_RDONLY), LOCK_SH)) return true;
  const std::optional<Lease> lease = read_lease(lease_of(file));
  return lease && lease->is_holder_alive(file).value_or(lease->age() < kLeaseTime);
}

}  // namespace tutti
