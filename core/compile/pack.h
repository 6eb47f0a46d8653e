#pragma once

// The offset allocator behind static memory planning (plan_memory.h).

#include <cstdint>
#include <span>
#include <vector>

namespace tutti {

/// Memory that is in use from node `first` to node `last`.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// An offset for each buffer, such that no two that are alive together overlap. The largest go
/// first, each into the lowest gap among those alive with it.
std::vector<int64_t> pack(std::span<const Lifetime> buffers);

}  // namespace tutti
