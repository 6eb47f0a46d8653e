#pragma once

// Matmul kernels from cuBLASLt, for the driver of a real GPU.

#include "core/backends/cuda/driver.h"
#include "core/backends/gpu.h"

namespace tutti::cuda {

/// cuBLASLt on the thread's current device.
class Cublas {
 public:
  static constexpr std::string_view kName = "cuBLASLt";
  static constexpr std::string_view kLogSettings = "CUBLASLT_LOG_LEVEL=4";

  explicit Cublas(const CudaOptions& options);

  /// Nothing if the library has no algorithm for the GEMM.
  std::optional<LibraryKernel> bind(const Gemm& gemm, int plan = 0) const;
  static size_t version();

 private:
  CudaOptions options_;
  Handle handle_;
};

}  // namespace tutti::cuda
