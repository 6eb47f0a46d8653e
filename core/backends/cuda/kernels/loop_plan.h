#pragma once

// The launch configuration of a fused elementwise or reduction kernel, from which loop.cpp
// generates its CUDA source.

#include "core/backends/cuda/kernels/source.h"
#include "core/compile/loops/loop_nest.h"

namespace tutti::cuda {

/// How the threads of a GPU share a fused loop.
///
/// A thread moves `width` neighbours along the innermost level at a time: a *pack*. Each pack of
/// the levels that are kept belongs to `lanes` threads in each of `parts` blocks, which take turns
/// through the levels that are reduced. The plan depends on shapes and layouts alone, so the order
/// of a sum is the same on every GPU.
struct LoopPlan {
  int64_t kept_width() const { return is_along_rows ? 1 : width; }
  int64_t reduced_width() const { return is_along_rows ? width : 1; }
  int64_t packs_in_block() const { return kThreads / lanes; }
  int64_t blocks() const { return ceil_div(kept_packs, packs_in_block()) * parts; }

  // Operands are numbered as the levels' strides are.
  bool moves(size_t operand, const Axes& along) const;
  /// The distance between the elements of a pack.
  int64_t step_of(size_t operand) const {
    return levels.empty() ? 0 : levels.back().strides[operand];
  }
  int64_t width_of(size_t operand) const { return step_of(operand) == 0 ? 1 : width; }
  /// Whether each turn reads it anew from memory. What all rows share is in the caches.
  bool is_streamed(size_t operand) const {
    return moves(operand, reduced) && (kept.empty() || moves(operand, kept));
  }

  std::vector<LoopNest::Level> levels;
  Axes kept;  ///< Which of the levels, outermost first.
  Axes reduced;
  bool is_along_rows = false;  ///< Whether the innermost level is reduced.
  int64_t width = 1;
  int64_t kept_packs = 1;
  int64_t reduced_packs = 1;
  int64_t lanes = 1;  ///< A power of two. Along rows they are neighbours.
  int64_t parts = 1;  ///< Above 1 only for a loop of one pass.
  int64_t batch = 1;  ///< How many turns' loads a thread has in flight.
  /// Whether one batch is the whole row, which then stays in registers from pass to pass.
  bool is_resident = false;
};

/// Enough to keep a large GPU's memory busy: four on each of 128 multiprocessors. A loop with so
/// many has only one part.
inline constexpr int64_t kBusyBlocks = 512;

LoopPlan plan_loop(const Call& call);

}  // namespace tutti::cuda
