#pragma once

#include <atomic>

#include "dist/nccl/library.h"
#include "tests/cuda/simulator/simulated_driver.h"

namespace tutti {

/// NCCL on a simulated GPU. A collective reads and writes its buffers only when the GPU gets to it,
/// and MPI then carries it. A breach of NCCL's rules throws: a call on a group that is not ready,
/// or ranks that do not launch a collective from the same capture.
class SimulatedNccl final : public Nccl {
 public:
  /// What goes wrong from now on.
  struct Trouble {
    std::atomic<bool> peer_hangs = false;
    std::atomic<bool> network_fails = false;
  };
  struct Counts {
    std::atomic<int> captured = 0;  ///< Collectives.
    std::atomic<int> finalized = 0;
    std::atomic<int> aborted = 0;
  };

  /// A group is all of the job's ranks.
  SimulatedNccl(Communicator& job, std::shared_ptr<cuda::SimulatedDriver> driver)
      : bus(std::to_string(job.rank())), job_(job), driver_(std::move(driver)) {}

  std::string version() const override { return release; }
  std::string bus_id() const override { return bus; }
  std::string make_id() override;
  std::unique_ptr<NcclGroup> join(const std::string& id, int rank, int size) override;

  std::string release = "2.0.0";
  std::string bus;
  Trouble trouble;
  Counts counts;

 private:
  class Group;

  Communicator& job_;
  std::shared_ptr<cuda::SimulatedDriver> driver_;
};

}  // namespace tutti
