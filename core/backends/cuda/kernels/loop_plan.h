#pragma once

// The launch configuration of a fused elementwise or reduction kernel, from which loop.cpp
// generates its CUDA source.

#include "core/compile/loop_nest.h"

namespace tutti::cuda {

/// How the threads of a GPU share a fused loop.
///
/// A thread moves `width` neighbours along the innermost level at a time: a *pack*. Each pack of
/// the levels that are kept belongs to `lanes` threads in each of `parts` blocks, which take turns
/// through the levels that are reduced. The plan depends on shapes and layouts alone, so the order
/// of a sum is the same on every GPU.
struct LoopPlan {
  std::vector<LoopNest::Level> levels;
  Axes kept;  ///< Which of the levels, outermost first.
  Axes reduced;
  bool is_along_rows = false;  ///< Whether the innermost level is reduced.
  int64_t width = 1;
  int64_t kept_packs = 1;
  int64_t reduced_packs = 1;
  int64_t lanes = 1;  ///< A power of two. Along rows they are neighbours.
  int64_t parts = 1;  ///< Above 1, a second launch combines the blocks' results.

  int64_t kept_width() const { return is_along_rows ? 1 : width; }
  int64_t reduced_width() const { return is_along_rows ? width : 1; }
};

LoopPlan plan_loop(const Call& call, bool may_split);

}  // namespace tutti::cuda
