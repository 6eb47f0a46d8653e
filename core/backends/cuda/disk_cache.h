#pragma once

// The on-disk cache of the kernels that NVRTC has compiled.

#include <filesystem>
#include <functional>
#include <string>

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// Results that are slow to make, in a folder that ranks and runs share. An entry that is damaged,
/// or cannot be written, is only made again.
class DiskCache {
 public:
  /// With an empty path, nothing is kept.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// tutti/kernels in the user's cache folder, if there is one.
  static DiskCache of_user();

  /// The bytes that `make` gave when last called with this key, which must name all they depend on.
  std::string fetch(std::string_view key, const std::function<std::string()>& make) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace tutti::cuda
#pragma GCC visibility pop
