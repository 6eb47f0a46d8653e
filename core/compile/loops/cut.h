#pragma once

// The second step of kernel fusion: what is stored between kernels. A loop can load a value that an
// earlier loop computed, or compute it again from what lies behind it (rematerialisation). It takes
// the cut of least bytes, as Inductor's partitioner does between forward and backward.

#include <set>

#include "core/compile/loops/partition.h"

namespace tutti::fusion {

struct Cut {
  ValueMap<bool> is_stored;
  /// For each unit, the maps and reductions that it computes. It loads whatever else they read.
  std::vector<std::set<int>> computed;
};

Cut cut(const Graph& graph, const Partition& partition, const Backend& backend);

}  // namespace tutti::fusion
