#pragma once

// Shell patterns in paths: `*`, `?` and `[a-c]`, `**` for any depth of folders, `{art,law}`, and
// ranges such as `{000..127}`.

#include <filesystem>
#include <vector>

#include "core/options/setting.h"

namespace tutti {

/// The files that a path matches: for each number of its ranges in turn, in byte order. Rejects the
/// setting if there are none, if a name that it spells out has none, or if a folder on the way
/// cannot be listed. Under `Preparation::version` 1, `**` is `*`, and alternatives need match
/// nothing.
std::vector<std::filesystem::path> match_files(const Setting& pattern, int version);

}  // namespace tutti
