#include "io/data/sources/streamed_files.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"
#include "io/data/sources/file_set.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

/// Well below the usual limit of 1024 descriptors, with a second set for evaluation.
constexpr size_t kMaxKeptOpen = 256;

// Checkpoints hold fingerprints, so changing these would stop every earlier run from resuming.
constexpr int64_t kProbes = 256;
constexpr int64_t kProbeBytes = int64_t{256} << 10;

}  // namespace

StreamedFiles::StreamedFiles(const Setting& paths, const Converter& convert)
    : paths_(list_files(paths)) {
  for (const std::filesystem::path& path : paths_) {
    try {
      File(path, O_RDONLY | O_NONBLOCK).size();  // A pipe must not reach the converter.
      auto file = std::make_unique<File>(plain_paths_.emplace_back(convert(path)), O_RDONLY);
      starts_.push_back(starts_.back() + file->size());
      if (kept_open_.size() < kMaxKeptOpen) kept_open_.push_back(std::move(file));
    } catch (const IoError& error) {
      paths.reject(error.what());
    }
    stamp_ += fmt::format("{} {}\n", file_stamp(path), starts_.back());
  }
}

size_t StreamedFiles::file_at(int64_t position) const {
  return std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
}

std::string StreamedFiles::read(int64_t position, int64_t size) const {
  if (size == 0) return {};
  const size_t file = std::min(file_at(position), count() - 1);
  const int64_t offset = position - starts_[file];
  if (file < kept_open_.size()) return kept_open_[file]->read_at(offset, size);
  return File(plain_paths_[file], O_RDONLY).read_at(offset, size);
}

std::string StreamedFiles::head(size_t file, int64_t limit) const {
  return read(start(file), std::min(limit, size(file)));
}

uint64_t StreamedFiles::checksum() const {
  std::vector<uint64_t> parts(starts_.begin(), starts_.end());
  const int64_t total = starts_.back();
  const int64_t spacing = std::max(total / kProbes, kProbeBytes);
  for (int64_t position = 0; position < total;) {
    const int64_t size = std::min(kProbeBytes, start(file_at(position) + 1) - position);
    parts.push_back(tutti::checksum(read(position, size)));
    position += spacing == kProbeBytes ? size : spacing;
  }
  return tutti::checksum(std::string_view(reinterpret_cast<const char*>(parts.data()),
                                          parts.size() * sizeof parts[0]));
}

LineReader::LineReader(const StreamedFiles& files, size_t file, const Setting& paths)
    : files_(files),
      file_(file),
      position_(files.start(file) +
                start_of_text(files.head(file, kStartOfText), files.path(file), paths)) {}

std::optional<std::string_view> LineReader::next() {
  constexpr int64_t kLeastRead = 1 << 18;
  while (true) {
    const int64_t left = files_.start(file_ + 1) - position_;
    if (left == 0) return std::nullopt;
    std::string_view after = rest_;
    take_line(after);
    if (std::ssize(rest_) - std::ssize(after) > kMaxLineBytes) {
      throw InputError(fmt::format("{}:{}: a line may have at most {} MiB",
                                   files_.path(file_).string(), number_ + 1, kMaxLineBytes >> 20));
    }
    // A line that ends with the buffer may go on, if only with the LF of a CR LF.
    if (!after.empty() || std::ssize(rest_) == left) {
      const std::string_view line = rest_.substr(0, rest_.size() - after.size());
      rest_ = after;
      position_ += std::ssize(line);
      ++number_;
      return line;
    }
    const int64_t wanted = std::clamp(2 * std::ssize(rest_), kLeastRead, kMaxLineBytes + 1);
    buffer_ = files_.read(position_, std::min(left, wanted));
    rest_ = buffer_;
  }
}

}  // namespace tutti
