#include "core/backends/nvidia_libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Paths entries_starting(const fs::path& folder, std::string_view start) {
  Paths entries;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    if (entry.path().filename().string().starts_with(start)) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

Paths python_prefixes() {
  Paths prefixes{variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")};
  std::istringstream path(variable("PATH"));
  for (std::string folder; std::getline(path, folder, ':');) {
    prefixes.push_back((fs::path(folder) / "..").lexically_normal());
  }
  prefixes.push_back(fs::path(variable("HOME")) / ".local");
  return prefixes;
}

}  // namespace

Paths nvidia_library_folders() {
  Paths folders;
  const auto add = [&](const fs::path& folder) {
    // A relative path would load code from wherever the job happens to start.
    if (folder.is_absolute() && std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  };
  for (const char* name : {"lib64", "lib"}) add(fs::path(variable("CUDA_HOME")) / name);
  for (const fs::path& prefix : python_prefixes()) {
    for (const fs::path& python : entries_starting(prefix / "lib", "python3")) {
      for (const char* packages : {"site-packages", "dist-packages"}) {
        for (const fs::path& wheel : entries_starting(python / packages / "nvidia", "")) {
          add(wheel / "lib");
        }
      }
    }
  }
#ifdef TUTTI_CUDA_FOLDERS
  for (const char* folder : {TUTTI_CUDA_FOLDERS}) add(folder);
#endif
  add("/usr/local/cuda/lib64");
  return folders;
}

void* load_nvidia_library(const std::string& name) {
  if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
  for (const fs::path& folder : nvidia_library_folders()) {
    std::error_code unreadable;
    if (!fs::exists(folder / name, unreadable)) continue;
    // NVRTC loads its other half by name alone, and does not look beside itself.
    if (name.starts_with("libnvrtc.")) {
      for (const fs::path& half : entries_starting(folder, "libnvrtc-builtins.so.")) {
        dlopen(half.c_str(), RTLD_NOW);
      }
    }
    if (void* library = dlopen((folder / name).c_str(), RTLD_NOW)) return library;
    throw Error(fmt::format("{} cannot be loaded: {}", name, dlerror()));
  }
  throw Error(
      fmt::format("{} was not found; add its folder to LD_LIBRARY_PATH, set CUDA_HOME to a "
                  "toolkit, or activate "
                  "a Python environment that has NVIDIA's wheels",
                  name));
}

}  // namespace tutti
