#pragma once

// Loads a job's config from its three layers: inherited files, the YAML file and the command line's
// overrides.

#include <filesystem>
#include <string>
#include <vector>

#include "core/options/option.h"

namespace tutti {

/// Reads a YAML file, merges it over the file that it `extends`, applies overrides such as
/// "optimizer.lr=1e-3", and resolves the result. Every fault is an `InputError`.
Setting load_config(const Option& declaration, const std::filesystem::path& path,
                    const std::vector<std::string>& overrides = {});

/// The same for settings that come from no file.
Setting with_overrides(const Option& declaration, const Setting& base,
                       const std::vector<std::string>& overrides);

/// What `load_config` would resolve. Defaults are not filled in, so they follow a later change.
Setting read_settings(const Option& declaration, const std::filesystem::path& path,
                      const std::vector<std::string>& overrides);

/// A map of what texts such as "drop=id" set, which is not resolved.
Setting parse_assignments(const std::vector<std::string>& texts);

/// Merges a map from full keys to values over the base, and resolves the result.
Setting with_settings(const Option& declaration, const Setting& base, const Setting& by_key);

}  // namespace tutti
