#pragma once

// Reads tar and zip archives through libarchive, for WebDataset shards and .npz files, and
// compressed files.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct archive;
struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace tutti {

/// Goes through the files in an archive. Every fault is an `InputError` that leaves naming the
/// archive to the caller.
class ArchiveReader {
 public:
  struct Member {
    std::string name;
    int64_t size;
    int64_t offset;         ///< Of its content, in a tar archive.
    std::string hard_link;  ///< The earlier member whose content it has, if it is a link to one.
    bool is_symbolic_link = false;
  };

  /// Whether a tar archive's end marker ends the reading, or another archive may follow it.
  enum class Extent : bool { first, concatenated };

  /// One that is not compressed.
  static ArchiveReader tar(const std::filesystem::path& path, Extent extent);
  /// The bytes must outlive the reader.
  static ArchiveReader zip(std::string_view bytes);

  /// A lone file, plain or compressed with gzip, zstd, xz or bzip2, as the present member.
  static ArchiveReader stream(const std::filesystem::path& path);

  /// Passes over folders and devices.
  std::optional<Member> next();
  /// The next piece of the present member, or nothing at its end. A member of a zip archive that is
  /// not compressed comes as one piece of the archive's own bytes.
  std::string_view read_piece();

 private:
  ArchiveReader();
  void check(int status) const;

  std::shared_ptr<::archive> archive_;
  bool is_empty_ = false;
  std::shared_ptr<::gzFile_s> gzip_;  ///< In its place.
  std::vector<char> buffer_;
};

}  // namespace tutti
