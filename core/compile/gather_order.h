#pragma once

// What the programs of one function share, so that they gather sharded variables alike.

#include "core/graph/variable.h"

namespace tutti {

/// The order of a function's collectives. Ranks may compile it for different shapes, or without any
/// sample, and must still call the same ones. So the first program fixes it, which all ranks
/// compile for the same arguments, and the later ones follow.
struct GatherOrder {
  struct Gather {
    Variables variables;
    DType dtype;  ///< That they are sent in.
    int64_t bytes = 0;
  };

  std::vector<Gather> gathers;
  /// For each of the graph's own call-outs, how many gathers start before it.
  std::vector<size_t> gathers_before;
};

}  // namespace tutti
