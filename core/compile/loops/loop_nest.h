#pragma once

// Loop ordering and coalescing for fused kernels, shared by the CPU and CUDA back ends.

#include "core/graph/op.h"

namespace tutti {

/// The fewest nested loops that visit every element of a fused loop's operands, outermost first.
/// They follow the memory order that most operands have.
struct LoopNest {
  struct Level {
    int64_t size = 1;
    bool is_reduced = false;
    /// Of each input, then each result, then each `Random` instruction. It is 0 along the row for a
    /// result for each row.
    Strides strides;
  };

  std::vector<Level> levels;  ///< None has size 1, so a single element has none at all.
};

/// For a call of `op::Fused` or `op::Map`.
LoopNest loop_nest(const Call& call);

}  // namespace tutti
