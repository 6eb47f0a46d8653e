#include "launch/process/processors.h"

#include <hwloc.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <memory>
#include <sstream>

#include <sched.h>
#include <sys/sysinfo.h>
#include <map>
#include <vector>
#include "dist/collectives.h"

namespace tutti {
namespace {

/// Reads one control group's limit: "QUOTA PERIOD" in version 2, and a file for each in version 1.
std::optional<double> quota_of(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

std::optional<double> memory_limit_of(const std::filesystem::path& group) {
  double bytes = 0;
  if (!(std::ifstream(group / "memory.max") >> bytes))
    std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

/// Over this process's control groups, and all above them.
std::optional<double> least_limit(const std::filesystem::path& root,
                                  std::optional<double> (*limit_of)(const std::filesystem::path&)) {
  std::optional<double> least;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH. Version 2 names no controllers.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    for (const std::filesystem::path& child : "." / std::filesystem::path(path).relative_path()) {
      group /= child;
      if (const std::optional<double> limit = limit_of(group))
        least = std::min(*limit, least.value_or(*limit));
    }
  }
  return least;
}

struct Cores {
  /// The hardware threads in the affinity mask, by the first of their core.
  std::map<unsigned, std::vector<int>> bound;
  int available = 0;
};

Cores find_cores() {
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> mask(hwloc_bitmap_alloc_full(),
                                                                       hwloc_bitmap_free);
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
  Cores cores;
  if (hwloc_topology_load(topology) != 0) return cores;
  hwloc_get_cpubind(topology, mask.get(), HWLOC_CPUBIND_THREAD);

  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = nullptr;
       (core = hwloc_get_next_obj_by_depth(topology, depth, core)) != nullptr;) {
    ++cores.available;
    const auto first = static_cast<unsigned>(hwloc_bitmap_first(core->cpuset));
    for (auto thread = static_cast<int>(first); thread >= 0;
         thread = hwloc_bitmap_next(core->cpuset, thread)) {
      if (hwloc_bitmap_isset(mask.get(), thread) != 0) cores.bound[first].push_back(thread);
    }
  }
  return cores;
}

}  // namespace

std::optional<double> cpu_quota(const std::filesystem::path& root) {
  return least_limit(root, quota_of);
}

int64_t host_memory(const std::filesystem::path& root) {
  struct sysinfo host{};
  sysinfo(&host);
  const double installed = static_cast<double>(host.totalram + host.totalswap) * host.mem_unit;
  return static_cast<int64_t>(
      std::min(installed, least_limit(root, memory_limit_of).value_or(installed)));
}

void bind_to_slot(int slot, int slots) {
  const Cores cores = find_cores();
  const auto each = static_cast<int>(cores.bound.size()) / slots;
  cpu_set_t own{};
  for (int place = 0; const auto& [core, threads] : cores.bound) {
    if (each == 0 || place++ / each != slot) continue;
    for (const int thread : threads) CPU_SET(thread, &own);
  }
  if (each > 0) sched_setaffinity(0, sizeof own, &own);
}

CoreShare share_cores(Communicator& communicator) {
  const Cores cores = find_cores();
  std::string claim = communicator.host_name();
  for (const auto& [core, threads] : cores.bound) claim += " " + std::to_string(core);

  int rivals = 0;
  for (const std::string& other : all_gather(communicator, claim)) {
    std::istringstream words(other);
    std::string host;
    words >> host;
    const auto is_mine = [&](unsigned core) { return cores.bound.contains(core); };
    if (host == communicator.host_name() &&
        std::any_of(std::istream_iterator<unsigned>(words), {}, is_mine))
      ++rivals;
  }

  const double allowance = cpu_quota().value_or(cores.available) / communicator.local_size();
  const auto within_quota = [&](int threads) {
    return std::max(1, std::min(threads, static_cast<int>(allowance)));
  };
  return {within_quota(static_cast<int>(cores.bound.size()) / std::max(rivals, 1)),
          within_quota(cores.available / communicator.local_size())};
}

}  // namespace tutti
