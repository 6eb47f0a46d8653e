#pragma once

// Reads data files by offset or line by line, for the formats that do not memory-map them.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/options/setting.h"
#include "io/data/dataset/dataset.h"
#include "io/files/file.h"

namespace tutti {

/// The files that a key `path` names, as one sequence of bytes. They are read a piece at a time,
/// from any number of threads, so unlike mapped files they never count as a process's memory.
class StreamedFiles {
 public:
  /// Gives the file to read in the place of one: itself, or its plain copy.
  using Converter = std::function<std::filesystem::path(const std::filesystem::path&)>;

  explicit StreamedFiles(const Setting& paths, const Converter& convert = std::identity());

  size_t count() const { return paths_.size(); }
  const std::filesystem::path& path(size_t file) const { return paths_[file]; }
  const std::filesystem::path& plain_path(size_t file) const { return plain_paths_[file]; }
  FileList list() const {
    return {std::ssize(paths_), [this](int64_t file) { return paths_[file]; }};
  }
  /// Where a file begins in the sequence. That of `count()` is the total size.
  int64_t start(size_t file) const { return starts_[file]; }
  int64_t size(size_t file) const { return starts_[file + 1] - starts_[file]; }
  size_t file_at(int64_t position) const;

  /// Bytes that all lie in one file.
  std::string read(int64_t position, int64_t size) const;
  /// Up to so many of a file's first bytes.
  std::string head(size_t file, int64_t limit) const;
  /// Changes with the files' names, sizes and times.
  const std::string& stamp() const { return stamp_; }
  /// A hash of their sizes and content. Of a large total it sees evenly spaced ranges only.
  uint64_t checksum() const;

 private:
  std::vector<std::filesystem::path> paths_;
  std::vector<std::filesystem::path> plain_paths_;
  std::vector<int64_t> starts_{0};
  std::vector<std::unique_ptr<File>> kept_open_;  ///< The first few hundred.
  std::string stamp_;
};

/// Goes through the lines of one of those files, which must be UTF-8.
class LineReader {
 public:
  static constexpr int64_t kMaxLineBytes = int64_t{64} << 20;

  /// Rejects `paths` if the file is compressed, or is text of another kind.
  LineReader(const StreamedFiles& files, size_t file, const Setting& paths);

  /// The next line with its end, which is LF, CR LF or CR. It is valid until the next call.
  std::optional<std::string_view> next();
  /// Of the line that was given last, from 1.
  int64_t number() const { return number_; }
  /// Where in the files the next line begins.
  int64_t position() const { return position_; }

 private:
  const StreamedFiles& files_;
  size_t file_;
  int64_t position_;
  int64_t number_ = 0;
  std::string buffer_;
  std::string_view rest_;  ///< The end of `buffer_`, from `position_` on.
};

}  // namespace tutti
