#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/options/option.h"

namespace tutti {

/// Reads a YAML file, lays it over the file that it `extends` and under overrides such as
/// "optimizer.lr=1e-3", and resolves the result. Every fault is an `InputError`.
Setting load_config(const Option& declaration, const std::filesystem::path& path,
                    const std::vector<std::string>& overrides = {});

/// The same for settings that come from no file.
Setting with_overrides(const Option& declaration, const Setting& base,
                       const std::vector<std::string>& overrides);

}  // namespace tutti
