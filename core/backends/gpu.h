#pragma once

// The entry point to the CUDA back end. That is a module of its own, libtutti_cuda.so, so that
// tutti starts quickly, and starts at all, on machines without NVIDIA's driver and libraries.

#include <string>

#include "core/graph/backend.h"

#pragma GCC visibility push(default)
namespace tutti {

struct GpuProbe {
  int count = 0;
  std::string problem;  ///< Why the count is 0, and how to mend that.
};

/// How many GPUs this process can train on. It asks the driver first, and loads NVIDIA's libraries
/// and the module only if there is a device for them.
const GpuProbe& probe_gpus();

struct CudaOptions {
  int device = 0;
  bool allow_tf32 = false;     ///< TF32: float32 matmuls may round their operands to 10 bits.
  bool deterministic = false;  ///< No sum depends on the order in which threads arrive.

  auto operator<=>(const CudaOptions&) const = default;
};

/// The back end with these options, which lasts as long as the process. Throws an `InputError` with
/// the probe's problem if there is no such GPU.
Backend& cuda_backend(const CudaOptions& options = {});

/// The address of an `extern "C"` function of the module. Throws if the probe found no GPU.
void* cuda_module_function(const char* name);

}  // namespace tutti
#pragma GCC visibility pop
