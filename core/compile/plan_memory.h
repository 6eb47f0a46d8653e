#pragma once

// Static memory planning: buffer reuse and in-place ops are decided at compile time, so that a step
// allocates nothing.

#include "core/graph/graph.h"

namespace tutti {

/// A spot in one of the blocks of memory that a program works on.
struct Place {
  enum class Block : uint8_t {
    arena,
    stored,  ///< Of the input, variable or constant that node `index` names.
    output,  ///< Of output `index`.
    update,  ///< Of the variable of update `index`.
  };

  Block block = Block::arena;
  int index = 0;
  int64_t offset = 0;  ///< In bytes.

  bool operator==(const Place&) const = default;
};

struct MemoryPlan {
  ValueMap<Place> places;         ///< Of each value's first element.
  std::vector<Place> workspaces;  ///< Of each node.
  size_t arena_bytes = 0;
};

/// Places every value of a scheduled graph. A new value goes directly into its variable if the old
/// one has no readers left; otherwise it lives in the arena, and the program copies it at the end.
///
/// With `reuse`, values whose lifetimes do not overlap share memory, loops work in place on
/// operands that die in them, and the parts of a concatenation are computed inside it.
MemoryPlan plan_memory(const Graph& graph, const std::vector<size_t>& workspace_bytes, bool reuse);

/// The layout of each of a concatenation's parts within its result.
std::vector<Layout> part_layouts(const Call& concat);

}  // namespace tutti
