#pragma once

// Finds and loads NVIDIA's shared libraries at run time, so that tutti also starts without them.

#include <filesystem>
#include <string>
#include <vector>

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

/// Where NVIDIA's libraries may be, best first: in the toolkit that CUDA_HOME names, in pip's
/// wheels for the active environment, for each folder of PATH and for the user, where the build
/// found them, and in /usr/local/cuda.
std::vector<std::filesystem::path> nvidia_library_folders();

/// Loads a library such as "libcudnn.so.9" for good, from the dynamic linker's own path or else
/// from those folders, and returns its handle for `dlsym`. Throws an `Error` that names it.
void* load_nvidia_library(const std::string& name);

}  // namespace tutti
#pragma GCC visibility pop
