#pragma once

// Convolution and fused attention kernels from cuDNN, for the driver of a real GPU.

#include "core/backends/cuda/driver.h"
#include "core/backends/gpu.h"

namespace tutti::cuda {

/// cuDNN's graph API.
class Cudnn {
 public:
  static constexpr std::string_view kName = "cuDNN";
  static constexpr std::string_view kLogSettings = "CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr";

  /// On the thread's current device.
  explicit Cudnn(const CudaOptions& options);
  /// For a GPU that is only described, in cuDNN's JSON. Its kernels cannot be launched.
  Cudnn(const CudaOptions& options, std::string device, int architecture);

  // These give nothing if no engine that the options allow takes the problem.
  std::optional<LibraryKernel> bind(const Convolution& convolution, int plan = 0) const;
  std::optional<LibraryKernel> bind(const Attention& attention) const;

  static size_t version();
  /// Whether an engine takes it. Unlike `bind`, this compiles nothing, and so needs no GPU.
  bool accepts(const Attention& attention) const;

 private:
  class Plan;

  CudaOptions options_;
  Handle handle_;
  std::string described_device_;
  int described_architecture_ = 0;
};

}  // namespace tutti::cuda
