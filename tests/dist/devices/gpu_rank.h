#pragma once

#include "core/base/error.h"
#include "dist/nccl/device_link.h"
#include "tests/dist/devices/simulated_nccl.h"
#include "tests/dist/job.h"

namespace tutti {

enum class Carrier : uint8_t { nccl, mpi };

/// This rank's simulated GPU, with its NCCL.
struct GpuRank {
  explicit GpuRank(Communicator& ranks = job(), const cuda::Simulation& simulation = {})
      : hosts(ranks), driver(std::make_shared<cuda::SimulatedDriver>(simulation)) {}

  DeviceLink link(Carrier carrier = Carrier::nccl, bool ranks_run_alike = true) {
    const auto load = [&] {
      if (carrier == Carrier::mpi) throw Error("NCCL is not installed");
      return nccl;
    };
    return {hosts, backend, load, ranks_run_alike};
  }

  Communicator& hosts;
  std::shared_ptr<cuda::SimulatedDriver> driver;
  cuda::CudaBackend backend{driver, {}};
  std::shared_ptr<SimulatedNccl> nccl = std::make_shared<SimulatedNccl>(hosts, driver);
};

inline constexpr std::array kOrders{cuda::Order::oldest_first, cuda::Order::newest_first,
                                    cuda::Order::needed_only, cuda::Order::shuffled};

}  // namespace tutti
