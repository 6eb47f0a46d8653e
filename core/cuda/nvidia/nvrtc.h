#pragma once

#include <string>

#include "core/cuda/disk_cache.h"

namespace tutti::cuda {

/// Throws an `InputError` that names the `gpu` if NVRTC has no code for its architecture.
void require_architecture(int architecture, std::string_view gpu);

/// Compiles kernels that follow the prelude to machine code for an architecture, such as 90 for
/// sm_90. It needs no GPU.
std::string compile_cubin(const std::string& kernels, int architecture, const DiskCache& cache);

}  // namespace tutti::cuda
