#pragma once

// Detects a dataset's format and its training and evaluation splits, for `tutti init`.

#include <filesystem>

#include "core/options/setting.h"

namespace tutti {

/// The settings for `data.train` and `data.eval`, of which the second may be null.
struct DataSources {
  Setting train;
  Setting eval;
  std::vector<std::string> left_out;  ///< The files of such data that are in neither.
};

/// Tells the format from the names in a folder, or from a file's. Paths in the result are relative
/// to `base`. Throws an `InputError` if no format suggests itself.
DataSources survey_data(const std::filesystem::path& path, const std::filesystem::path& base,
                        bool wants_table);

/// The setting for a path in a config that is in `base`.
Setting path_from(const std::filesystem::path& base, const std::filesystem::path& path);

}  // namespace tutti
