#pragma once

// Shuffling reads samples in any order, which compressed and columnar files do not allow. Such a
// file is converted once, to a plain copy in the user's cache that a host's ranks share.

#include "core/options/setting.h"
#include "io/files/file.h"

namespace tutti {

/// The copy that `content` makes of a file. The `recipe` tells it from others of the same file. It
/// is made anew, and the old one deleted, when the file changes. Only its owner may read it.
std::filesystem::path plain_copy(const std::filesystem::path& source, std::string_view recipe,
                                 const Content& content);

/// The file itself, or if it is compressed with gzip, zstd, xz or bzip2, its unpacked copy.
std::filesystem::path unpacked(const std::filesystem::path& source);

/// The same for text, in UTF-8. A byte-order mark says what it is in, or else the key `encoding`.
std::filesystem::path as_utf8(const std::filesystem::path& source, const Setting& encoding);

}  // namespace tutti
