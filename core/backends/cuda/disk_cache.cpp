#include "core/backends/cuda/disk_cache.h"

#include <fmt/core.h>

#include <fstream>
#include <random>
#include <sstream>

#include "core/backends/cuda/kernels/source.h"
#include "core/base/cache_folder.h"

namespace tutti::cuda {

namespace fs = std::filesystem;

DiskCache DiskCache::of_user() { return DiskCache(cache_folder("tutti/kernels")); }

std::string DiskCache::fetch(std::string_view key, const std::function<std::string()>& make) const {
  if (folder_.empty()) return make();
  // An entry is a line with the fingerprint of its bytes, and then the bytes.
  const fs::path path = folder_ / fingerprint(key);
  std::ifstream entry(path, std::ios::binary);
  if (std::string expected; std::getline(entry, expected)) {
    std::ostringstream bytes;
    bytes << entry.rdbuf();
    if (fingerprint(bytes.view()) == expected) return std::move(bytes).str();
  }

  std::string bytes = make();
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  // Process numbers repeat among the nodes that share a home folder.
  const fs::path draft = fmt::format("{}.{:x}", path.string(), std::random_device()());
  std::ofstream(draft, std::ios::binary) << fingerprint(bytes) << '\n' << bytes;
  fs::rename(draft, path, ignored);
  return bytes;
}

}  // namespace tutti::cuda
