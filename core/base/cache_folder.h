#pragma once

// Where programs keep what they can make again.

#include <cstdlib>
#include <filesystem>

namespace tutti {

/// Empty if the variable is not set.
inline std::filesystem::path folder_in_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// A folder under $XDG_CACHE_HOME or ~/.cache. Empty if the user has neither.
inline std::filesystem::path cache_folder(const std::filesystem::path& name) {
  std::filesystem::path root = folder_in_environment("XDG_CACHE_HOME");
  if (!root.is_absolute()) root = folder_in_environment("HOME") / ".cache";
  return root.is_absolute() ? root / name : std::filesystem::path();
}

}  // namespace tutti
