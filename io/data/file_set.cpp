#include "io/data/file_set.h"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>

#include "core/error.h"
#include "io/checksum.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

// Checkpoints hold fingerprints, so changing these would stop every earlier run from resuming.
constexpr size_t kHashedWhole = size_t{64} << 20;
constexpr size_t kProbes = 256;
constexpr size_t kProbeBytes = size_t{64} << 10;

std::vector<fs::path> expand(const Setting& pattern) {
  const fs::path path = pattern.path();
  std::error_code unreadable;
  if (fs::is_directory(path, unreadable)) {
    pattern.reject(fmt::format("{0} is a folder; name its files, as in '{0}/*'", path.string()));
  }
  if (fs::exists(path, unreadable)) return {path};
  glob_t found{};
  glob(path.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &found);
  std::vector<fs::path> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::erase_if(files, [&](const fs::path& file) { return fs::is_directory(file, unreadable); });
  if (files.empty())
    pattern.reject(fmt::format("no file matches {}; check the path", path.string()));
  std::ranges::sort(files, {}, &fs::path::native);
  return files;
}

}  // namespace

Option file_set_option() {
  return option::either("path", "A file, a pattern such as `train_*.bin`, or a list of those.",
                        {option::path(), option::list({}, {}, option::path()).at_least(1)})
      .operational();
}

std::vector<MappedFile> map_files(const Setting& paths) {
  std::vector<MappedFile> files;
  for (const Setting& pattern :
       paths.kind() == Setting::Kind::list ? paths.items() : std::vector{paths}) {
    for (const fs::path& path : expand(pattern)) {
      try {
        files.push_back({path, map_file(path)});
      } catch (const IoError& error) {
        pattern.reject(error.what());
      }
    }
  }
  return files;
}

uint64_t probe_checksum(std::string_view outline, const std::vector<std::string_view>& contents) {
  std::vector<std::string_view> pieces = {outline};
  for (const std::string_view bytes : contents) {
    if (bytes.size() <= kHashedWhole) {
      pieces.push_back(bytes);
      continue;
    }
    for (size_t i = 0; i < kProbes; ++i)
      pieces.push_back(bytes.substr((bytes.size() - kProbeBytes) * i / (kProbes - 1), kProbeBytes));
  }
  return checksum(pieces);
}

}  // namespace tutti
