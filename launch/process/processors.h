#pragma once

// A rank's share of its host's cores and memory, from its CPU affinity and its cgroup's limits.

#include <filesystem>
#include <optional>

#include "dist/communicator.h"

namespace tutti {

/// The processor time that this process's control groups allow, in cores, if they limit it.
/// `root` stands for the file system's.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// The bytes of memory and swap that the host has, or that those groups allow.
int64_t host_memory(const std::filesystem::path& root = "/");

struct CoreShare {
  int threads = 1;
  /// How many it could have if the launcher had not bound it to a part of its host.
  int threads_if_unbound = 1;
};

/// This rank's part of its host: the physical cores of its affinity mask, shared among the ranks
/// that may run on them, and within its share of the quota. All ranks call this together.
CoreShare share_cores(Communicator& communicator);

/// Binds this thread, and those that it starts, to one of so many equal parts of the cores that it
/// may run on, unless those are fewer.
void bind_to_slot(int slot, int slots);

}  // namespace tutti
