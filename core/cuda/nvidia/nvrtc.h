#pragma once

#include <string>

#include "core/cuda/disk_cache.h"

namespace tutti::cuda {

/// Compiles kernels that follow the prelude to machine code for an architecture, such as 90 for
/// sm_90. It needs no GPU.
std::string compile_cubin(const std::string& kernels, int architecture, const DiskCache& cache);

}  // namespace tutti::cuda
