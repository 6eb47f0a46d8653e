#pragma once

// Device selection: gives each rank its GPU or the CPU, as the key `device` asks.

#include <optional>

#include "core/backends/gpu.h"
#include "core/options/setting.h"
#include "dist/nccl/device_link.h"
#include "io/run/reporter.h"

namespace tutti {

/// What one rank finds on its host.
struct GpuFinding {
  GpuProbe probe;
  bool has_driver = false;
};

/// This rank's GPU, or nothing for the CPU, when the user wants "auto" or "cuda". All ranks call
/// this together, and either all get a GPU or none does. "cuda" throws a `JobError` instead.
std::optional<int> choose_gpu(const Setting& wanted, const GpuFinding& finding,
                              Communicator& communicator, Reporter& reporter);

/// Where a rank computes. All ranks make one together.
class Device {
 public:
  /// `wanted` is "auto", "cpu" or "cuda". The number in `options` is ignored. `slot` takes the
  /// place of the local rank, where other groups of the job share the host.
  Device(const Setting& wanted, CudaOptions options, Communicator& communicator, Reporter& reporter,
         std::optional<int> slot = std::nullopt);

  Backend& backend() const { return *backend_; }
  /// Joins the ranks' devices, and says how. See `nccl_communicator` for `ranks_run_alike`.
  DeviceLink link(Communicator& communicator, bool ranks_run_alike, Reporter& reporter) const;

 private:
  Backend* backend_ = &cpu_backend();
  int gpu_ = 0;
};

}  // namespace tutti
