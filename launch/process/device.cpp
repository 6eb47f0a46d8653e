#include "launch/process/device.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>

#include "dist/agreement.h"
#include "dist/collectives.h"

namespace tutti {

std::optional<int> choose_gpu(const Setting& wanted, const GpuFinding& finding,
                              Communicator& communicator, Reporter& reporter) {
  const GpuProbe& probe = finding.probe;
  try {
    together(communicator, [&] {
      if (probe.count > 0) return;
      if (wanted.is("cuda")) wanted.reject(probe.problem);
      throw Error(probe.problem);
    });
  } catch (const JobError& lack) {
    if (wanted.is("cuda")) throw;
    if (std::ranges::count(all_gather(communicator, finding.has_driver ? "driver" : ""), "driver") >
        0) {
      reporter.warn(
          fmt::format("not every rank can use a GPU, so all use the CPU (device: cpu says that you "
                      "mean to): {}",
                      lack.what()));
    }
    return std::nullopt;
  }
  // A scheduler may show each rank only its own GPU.
  return communicator.local_rank() % probe.count;
}

Device::Device(const Setting& wanted, CudaOptions options, Communicator& communicator,
               Reporter& reporter, std::optional<int> slot) {
  require_agreement(communicator, {{"device", wanted.text()}});
  if (wanted.is("cpu")) return;
  const GpuFinding finding{probe_gpus(), dlopen("libcuda.so.1", RTLD_LAZY) != nullptr};
  const std::optional<int> gpu = choose_gpu(wanted, finding, communicator, reporter);
  if (!gpu) return;
  options.device = gpu_ = slot ? *slot % finding.probe.count : *gpu;
  together(communicator, [&] { backend_ = &cuda_backend(options); });
}

DeviceLink Device::link(Communicator& communicator, bool ranks_run_alike,
                        Reporter& reporter) const {
  DeviceLink link(communicator, *backend_, [this] { return load_nccl(gpu_); }, ranks_run_alike);
  if (!link.description().empty()) reporter.say(link.description());
  return link;
}

}  // namespace tutti
