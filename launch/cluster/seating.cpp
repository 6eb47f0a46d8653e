#include "launch/cluster/seating.h"

#include <fmt/format.h>

#include <algorithm>

#include "dist/interfaces.h"
#include "dist/mpi/communicator.h"
#include "io/files/module_loader.h"
#include "train/parallel/sync_plan.h"

namespace tutti {
namespace {

Words srun_command(const Placements& placements, int ranks) {
  Words hosts;
  for (const Placement& placement : placements) hosts.push_back(placement.host->name);
  // The groups of a node share all that the job has there, and each takes its part by its slots.
  return {"srun",
          fmt::format("--mpi={}", ranks > 1 ? slurm_mpi_plugin() : "none"),
          fmt::format("--nodes={}", hosts.size()),
          fmt::format("--nodelist={}", fmt::join(hosts, ",")),
          fmt::format("--ntasks={}", ranks),
          fmt::format("--ntasks-per-node={}",
                      std::ranges::max(placements, {}, &Placement::ranks).ranks),
          "--overlap",
          "--cpu-bind=none",
          "--kill-on-bad-exit=1",
          "--label",
          "--input=0"};
}

}  // namespace

std::vector<PlacedSeat> seat_groups(const Setting& config, const Placements& placements) {
  const SyncPlan sync(config["sync"]);
  if (!sync.has_groups() && (sync.shards_parameters || sync.shards_optimizer)) {
    config["sync"][sync.shards_parameters ? "shard_parameters" : "shard_optimizer"].reject(
        "in an elastic job each group must hold all the shards; set sync.group to 'node', or to "
        "the number of ranks that are to hold a replica");
  }
  std::vector<int> hosts;
  for (int host = 0; const Placement& placement : placements)
    hosts.insert(hosts.end(), placement.ranks, host++);
  const std::vector<int> labels = sync.group_labels(hosts);

  std::vector<PlacedSeat> seats;
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    const auto& [host, host_ranks] = placements[hosts[rank]];
    if (rank == 0 || labels[rank] != labels[rank - 1])
      seats.push_back({{static_cast<int>(seats.size())}});
    auto& [seat, own] = seats.back();
    if (own.empty() || own.back().host != host) own.push_back({host, 0});
    ++own.back().ranks;
    seat.slots.push_back(static_cast<int>(hosts.begin() + static_cast<ptrdiff_t>(rank) -
                                          std::ranges::find(hosts, hosts[rank])));
    seat.host_ranks.push_back(host_ranks);
  }
  return seats;
}

Words start_command(const PlacedSeat& placed, RankStarter starter, const Setting& config,
                    const RunFolder& folder) {
  const auto& [seat, placements] = placed;
  if (starter == RankStarter::srun)
    return srun_command(placements, static_cast<int>(seat.slots.size()));
  std::filesystem::create_directories(folder.group_logs(seat.number));
  return mpirun_command(placements, config, folder, seat.number);
}

std::string listening_address(const Setting& config, const Placements& placements) {
  const Setting& interface = config["launch"]["interface"];
  if (!interface.is_null()) return find_interface(interface.text()).address;
  if (placements.size() == 1) return "127.0.0.1";
  std::vector<Interface> outer = network_interfaces();
  std::erase_if(outer, [](const Interface& own) { return own.is_loopback; });
  if (outer.empty()) interface.reject("the job spans hosts, but this one has only loopback");
  const std::vector<std::string> named = addresses_of(placements.front().host->name);
  const auto known = std::ranges::find_first_of(outer, named, {}, &Interface::address);
  return (known != outer.end() ? *known : outer.front()).address;
}

Mesh::Factory& mesh_factory() {
  try {
    return *reinterpret_cast<Mesh::Factory*>(module_function("gloo", "tutti_make_mesh"));
  } catch (const Error& absent) {
    throw InputError(fmt::format(
        "an elastic job needs a build of tutti with Gloo, which Debian has in libgloo-dev: {}",
        absent.what()));
  }
}

}  // namespace tutti
