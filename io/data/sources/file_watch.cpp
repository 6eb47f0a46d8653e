#include "io/data/sources/file_watch.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

/// What a checkpoint waits for, so that a short run on data of this size has all its checksums.
constexpr int64_t kFirstFiles = 1 << 14;
constexpr int64_t kFirstBytes = int64_t{1} << 30;

enum RecordColumn : uint8_t { sizes, modified, changed, checksums, record_columns };

/// A chain of XXH3 over blocks, and never 0. It gives 0 if the file cannot be read, or on a request
/// to stop.
int64_t checksum_of(const std::filesystem::path& path, const std::stop_token& stop = {}) {
  // Records hold checksums, so changing this would stop earlier runs from resuming on a copy.
  constexpr int64_t kBlockBytes = 1 << 18;
  try {
    const File file(path, O_RDONLY | O_NONBLOCK);
    const int64_t size = file.size();
    uint64_t chain = 0;
    for (int64_t start = 0; start < size; start += kBlockBytes) {
      if (stop.stop_requested()) return 0;
      const std::string block = file.read_at(start, std::min(kBlockBytes, size - start));
      chain = checksum(std::array<std::string_view, 2>{
          {{reinterpret_cast<const char*>(&chain), sizeof chain}, block}});
    }
    return static_cast<int64_t>(chain | 1);
  } catch (const IoError&) {
    return 0;
  }
}

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>((static_cast<uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec);
}

}  // namespace

FileWatch::FileWatch(FileList files, const Index* earlier)
    : files_(std::move(files)), entries_(files_.count) {
  if (earlier != nullptr && std::ssize(earlier->columns.at(sizes)) != files_.count) {
    change_ =
        fmt::format("it has {} files, and had {}", files_.count, earlier->columns[sizes].size());
    return;
  }
  for (int64_t file = 0; file < files_.count && !change_; ++file) {
    if (earlier != nullptr) {
      const auto& columns = earlier->columns;
      entries_[file] = {
          {columns[sizes][file], columns.at(modified)[file], columns.at(changed)[file]},
          columns.at(checksums)[file]};
    }
    if (entries_[file].stamp.size >= 0) {
      compare(file, stamp_of(file));
    } else {
      entries_[file] = {file < kFirstFiles ? stamp_of(file) : Stamp()};
    }
  }
  if (!change_)
    thread_ = std::jthread([this](const std::stop_token& stop) { make_checksums(stop); });
}

FileWatch::Stamp FileWatch::stamp_of(int64_t file) const {
  struct stat status{};
  if (::stat(files_.path(file).c_str(), &status) != 0 || !S_ISREG(status.st_mode))
    return {Stamp::kAbsent};
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

FileWatch::Entry FileWatch::entry(int64_t file) {
  const std::scoped_lock lock(mutex_);
  return entries_[file];
}

void FileWatch::compare(int64_t file, const Stamp& now) {
  const auto [before, known] = entry(file);
  if (before.size < 0 || now == before) return;
  const std::string path = files_.path(file);
  if (now.size != before.size) {
    change_ = now.size < 0
                  ? path + " is gone"
                  : fmt::format("{} has {} bytes, and had {}", path, now.size, before.size);
  } else if (known != 0 && checksum_of(path) != known) {
    change_ = path + " has other content than it had";
  } else if (known == 0 && now.modified != before.modified) {
    change_ = path + " was written or copied before the run had made its checksum";
  } else {
    const std::scoped_lock lock(mutex_);
    entries_[file].stamp = now;
  }
}

/// Brings a file's entry up to a stamp, or also to a checksum.
void FileWatch::complete(int64_t file, bool wants_checksum, const std::stop_token& stop) {
  const Entry known = entry(file);
  Entry own = known;
  if (own.stamp.size == Stamp::kUnseen) own.stamp = stamp_of(file);
  if (wants_checksum && own.stamp.size >= 0 && own.checksum == 0) {
    own.checksum = checksum_of(files_.path(file), stop);
    try {
      if (files_.is_bad(file)) own = {{Stamp::kBad}};
    } catch (const IoError&) {
      return;  // Training will report it when it loads the sample.
    }
    // What was read may be from after a change, which `compare` must still find.
    const Stamp now = stamp_of(file);
    if (known.stamp.size >= 0 &&
        (now.size != known.stamp.size || now.modified != known.stamp.modified))
      return;
  }
  const std::scoped_lock lock(mutex_);
  entries_[file] = own;
}

void FileWatch::make_checksums(const std::stop_token& stop) {
  int64_t first = 0;
  for (int64_t bytes = 0; first < std::min(files_.count, kFirstFiles) && !stop.stop_requested();
       ++first) {
    bytes += std::max<int64_t>(entry(first).stamp.size, 0);
    if (bytes > kFirstBytes) break;
    complete(first, true, stop);
  }
  has_first_checksums_.count_down();
  // Nothing waits for the rest. On Linux, this lowers one thread's priority, for the disk too.
  constexpr int kLowest = 19;
  ::setpriority(PRIO_PROCESS, static_cast<id_t>(::syscall(SYS_gettid)), kLowest);
  // Stamps take far less time than checksums, and already show that a file was written.
  for (const bool wants_checksum : {false, true}) {
    for (int64_t file = first; file < files_.count && !stop.stop_requested(); ++file)
      complete(file, wants_checksum, stop);
  }
}

void FileWatch::look_again() {
  using Clock = std::chrono::steady_clock;
  if (change_) return;
  has_first_checksums_.wait();
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  for (int64_t i = 0; i < files_.count && !change_ && Clock::now() < deadline; ++i) {
    const int64_t file = next_to_look_at_++ % files_.count;
    if (const Stamp now = stamp_of(file); now.size >= 0) compare(file, now);
  }
}

Index FileWatch::record() {
  Index index{.columns = std::vector<std::vector<int64_t>>(record_columns)};
  const std::scoped_lock lock(mutex_);
  for (const auto& [stamp, own] : entries_) {
    index.columns[sizes].push_back(stamp.size);
    index.columns[modified].push_back(stamp.modified);
    index.columns[changed].push_back(stamp.changed);
    index.columns[checksums].push_back(own);
  }
  return index;
}

}  // namespace tutti
