#pragma once

// GPUs that are only described, so that `tutti check --gpu` can compile a step for one on a machine
// without a driver.

#include <span>

#include "core/backends/gpu.h"

namespace tutti {

struct GpuModel {
  std::string_view key;  ///< "h100"
  std::string_view name;
  int architecture;
  int gibibytes;
  // Peak rates, each a second.
  double half_flops;
  double tf32_flops;
  double float32_flops;
  double memory_bytes;
  double link_bytes;  ///< To its host's other GPUs, one way.
};

std::span<const GpuModel> gpu_models();
const GpuModel& gpu_model(std::string_view key);

/// The CUDA back end on a driver that does nothing. Its programs compile as they would for the GPU,
/// and its tensors hold no values.
std::unique_ptr<Backend> described_gpu(const GpuModel& gpu, const CudaOptions& options = {});

}  // namespace tutti
