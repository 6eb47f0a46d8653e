#pragma once

// Notices any change to a dataset's files, during a run and between its starts.
//
// As in git, a file whose size and times are as they were is taken to be unchanged, and any other
// is judged by a checksum of all its bytes. So a copy or a `touch` is no change. The checksums are
// made by a thread of low priority while the job trains, so the start does not wait for them.

#include <latch>
#include <mutex>
#include <optional>
#include <thread>

#include "io/data/dataset/dataset.h"

namespace tutti {

class FileWatch {
 public:
  /// `earlier` is the `record` of an earlier start, or null. If a file has changed since, `change`
  /// says so. The dataset behind `files` must outlive this.
  FileWatch(FileList files, const Index* earlier);

  /// Names the first file that is known to have changed, and says how.
  const std::optional<std::string>& change() const { return change_; }
  /// Looks at the files again: at all of them, or at as many as two seconds allow, going on where
  /// the last call ended. One that is gone is left to fail when it is read. It first waits for the
  /// checksums of the first 1 GiB or 16,384 files.
  void look_again();
  /// What is known of each file so far.
  Index record();

 private:
  struct Stamp {
    static constexpr int64_t kUnseen = -1;
    static constexpr int64_t kAbsent = -2;
    static constexpr int64_t kBad = -3;  ///< It may change.

    int64_t size = kUnseen;  ///< Or one of those.
    int64_t modified = 0;    ///< Of its content, in nanoseconds.
    int64_t changed = 0;     ///< Of its inode, which no program can set back.

    bool operator==(const Stamp&) const = default;
  };
  struct Entry {
    Stamp stamp;
    int64_t checksum = 0;  ///< Or 0 until it is made.
  };

  Stamp stamp_of(int64_t file) const;
  Entry entry(int64_t file);
  void compare(int64_t file, const Stamp& now);
  void complete(int64_t file, bool wants_checksum, const std::stop_token& stop);
  void make_checksums(const std::stop_token& stop);

  FileList files_;
  std::optional<std::string> change_;
  int64_t next_to_look_at_ = 0;

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::latch has_first_checksums_{1};
  std::jthread thread_;  ///< Last, so that it stops before the rest is destroyed.
};

}  // namespace tutti
