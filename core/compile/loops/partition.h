#pragma once

// The first step of kernel fusion: which loop computes each map and reduction.

#include "core/graph/backend.h"
#include "core/graph/graph.h"

namespace tutti::fusion {

/// A loop, or one node that is not fused.
struct Unit {
  /// Its *roots*: reductions, and maps that may have several readers or must be stored.
  std::vector<int> members;
  bool is_loop = false;
  Shape shape;
  std::optional<Axes> reduced_axes;
  /// Upper bounds, if it loads the roots of other loops and computes all else that it needs.
  int operands = 0;
  int instructions = 0;
};

struct Partition {
  /// The unit that computes a value, or the one that it is a view of.
  int unit_behind(const Graph& graph, Value value) const {
    return unit_of[graph.viewed(value).node];
  }

  std::vector<Unit> units;  ///< In an order in which they can run.
  // By node.
  std::vector<bool> is_fusible;
  std::vector<bool> is_inlined;  ///< Whether it is a map, but no root.
  std::vector<int> unit_of;      ///< For an inlined map, the first loop that needs it.
};

Partition partition(const Graph& graph, const Backend& backend);

}  // namespace tutti::fusion
