#include "dist/nccl/device_link.h"

#include <fmt/core.h>

#include <cstdlib>
#include <map>

#include "core/base/error.h"
#include "dist/collectives.h"
#include "dist/nccl/communicator.h"
#include "dist/staged.h"

namespace tutti {
namespace {

struct Finding {
  std::shared_ptr<Nccl> nccl;
  std::string version;
  std::string gpu;
  std::string problem;
};

Finding look_for_nccl(const Communicator& host, const DeviceLink::NcclLoader& load) {
  try {
    const std::shared_ptr<Nccl> nccl = load();
    // NCCL takes ranks with different values of this variable to be on different hosts.
    const char* host_id = std::getenv("NCCL_HOSTID");
    return {
        nccl, nccl->version(),
        fmt::format("{} of {}", nccl->bus_id(), host_id != nullptr ? host_id : host.host_name())};
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

/// Why the job cannot use NCCL, or nothing.
std::string obstacle(Communicator& host, const Finding& own) {
  const std::vector<std::string> problems = all_gather(host, own.problem);
  const std::vector<std::string> versions = all_gather(host, own.version);
  const std::vector<std::string> gpus = all_gather(host, own.gpu);
  std::map<std::string, int> first_user;
  for (int rank = 0; rank < host.size(); ++rank) {
    if (!problems[rank].empty()) return fmt::format("on rank {}, {}", rank, problems[rank]);
    if (versions[rank] != versions[0]) {
      return fmt::format("rank 0 has NCCL {} and rank {} has {}", versions[0], rank,
                         versions[rank]);
    }
    if (const auto [user, is_first] = first_user.try_emplace(gpus[rank], rank); !is_first) {
      return fmt::format("ranks {} and {} share the GPU {}, which NCCL does not allow",
                         user->second, rank, gpus[rank]);
    }
  }
  return "";
}

}  // namespace

DeviceLink::DeviceLink(Communicator& host, Backend& backend, const NcclLoader& load,
                       bool ranks_run_alike)
    : host_(&host) {
  if (backend.is_host() || host.size() == 1) return;
  const Finding own = look_for_nccl(host, load);
  if (const std::string reason = obstacle(host, own); !reason.empty()) {
    own_ = staged_communicator(host, backend);
    description_ = "MPI carries the GPUs' data, through the hosts' memory: " + reason;
    return;
  }
  own_ = nccl_communicator(host, backend, own.nccl, ranks_run_alike);
  description_ = fmt::format("NCCL {} carries the GPUs' data", own.version);
  if (!ranks_run_alike) {
    description_ +=
        ", outside CUDA graphs, since the ranks' batches change shape at different steps; "
        "train.drop_last and micro-batches of one size would mend that";
  }
}

}  // namespace tutti
