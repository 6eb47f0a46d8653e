#pragma once

// Expands a data format's `path` into files, and checks and fingerprints their content.

#include <filesystem>
#include <optional>
#include <vector>

#include "core/options/option.h"
#include "io/data/dataset/preparation.h"
#include "io/files/mapped_file.h"

namespace tutti {

/// Declares the key `path`: a file, a shell pattern, or a list of those.
Option file_set_option();

/// The files that such a key names, in its order, with those of one pattern in byte order. Rejects
/// the key if a pattern, or a name that it spells out, matches no file.
std::vector<std::filesystem::path> list_files(const Setting& paths,
                                              int version = kPreparationVersion);
/// Also rejects it if a file cannot be read.
std::vector<MappedFile> map_files(const Setting& paths);

/// A shard that one of these files implies, as part-0-of-2 does part-1-of-2, and that is not beside
/// any of them.
std::optional<std::filesystem::path> absent_shard(const std::vector<std::filesystem::path>& files);
// These two reject a key only for what its wildcards match. A file that is named is meant.
/// Some of the shards may have been moved to the `other` set, which may be null.
void require_all_shards(const Setting& paths, const Setting& other);
/// `evaluation` may be the same key, which is no slip either.
void require_apart(const Setting& training, const Setting& evaluation);

/// A file's size and the time of its last change which, unlike that of its last write, cannot be
/// set back.
std::string change_stamp(const std::filesystem::path& file);

/// Whether a file that begins so is compressed with gzip, bzip2, xz or zstd.
bool is_compressed(std::string_view start);
/// Rejects the key if a file begins as one that is compressed does, or as a NumPy array.
void require_bare(std::string_view start, const std::filesystem::path& file, const Setting& paths);
/// How much of a file `start_of_text` looks at.
inline constexpr size_t kStartOfText = 262;
/// The size of a file's byte-order mark. Rejects the key as `require_bare` does, and for UTF-16.
int64_t start_of_text(std::string_view start, const std::filesystem::path& file,
                      const Setting& paths);
/// The file from there on.
SharedBytes plain_text(const MappedFile& file, const Setting& paths);

/// A hash of an outline and the contents. Of a large content it sees evenly spaced ranges only.
uint64_t probe_checksum(std::string_view outline, const std::vector<std::string_view>& contents);

}  // namespace tutti
