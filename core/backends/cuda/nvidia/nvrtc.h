#pragma once

// Just-in-time (JIT) compilation of the generated CUDA kernels with NVRTC.

#include <span>
#include <string>
#include <vector>

#include "core/backends/cuda/disk_cache.h"
#include "core/backends/cuda/kernels/source.h"

namespace tutti::cuda {

/// Throws an `InputError` that names the `gpu` if NVRTC has no code for its architecture.
void require_architecture(int architecture, std::string_view gpu);

/// Compiles kernels that follow the prelude to machine code for an architecture, such as 90 for
/// sm_90. It needs no GPU.
std::string compile_cubin(const std::string& kernels, int architecture, const DiskCache& cache);

/// Most of what a lone kernel takes to compile goes to the prelude, which a batch shares.
inline constexpr size_t kKernelsInABatch = 32;

/// The machine code of each batch of kernels, compiled on all the cores that this process may use.
std::vector<std::string> compile_in_batches(std::span<const KernelSource> kernels, int architecture,
                                            const DiskCache& cache);

}  // namespace tutti::cuda
