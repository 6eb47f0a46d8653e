#pragma once

// What `tutti init` finds out about a table's columns.

#include <string>
#include <vector>

#include "core/options/setting.h"

namespace tutti {

/// Adds to the columns that a key of a source lists.
void add_columns(Setting& source, const std::string& key, const std::vector<std::string>& added);

/// Sets the keys that the first rows call for, unless they are set: `image`, `label_separator` and
/// `drop`. Returns comments on them, as lines of YAML.
std::string describe_columns(Setting& source);

/// Whether a table has its source's target, as one to predict on does not.
bool has_target(const Setting& source);

/// Why a source cannot be opened, for each column that has a reason of its own.
std::vector<std::string> doubts_about(const Setting& source, const std::string& first_doubt);

}  // namespace tutti
