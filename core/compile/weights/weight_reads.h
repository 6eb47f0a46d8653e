#pragma once

// For the passes that rebuild a variable where it is used, in place of reading it from memory:
// decode_weights, gather_shards and stream_weights.

#include <span>
#include "core/compile/rewrite.h"

namespace tutti {

/// An operand that is one of the chosen variables, seen through views and casts.
struct WeightRead {
  int node;
  size_t operand;
  Variable variable;
  std::vector<Op> steps;  ///< From the variable to the operand.
  /// Whether so many bytes of other variables were read since the last read of this one that a copy
  /// should not have been kept. The first read is such.
  bool needs_new_copy = true;

  /// The type that the first step casts the variable to, or else its own.
  DType dtype() const;
  /// Traces the operand, from the variable's value in its own type or in `dtype`.
  Tensor operand_from(Tensor value) const;
};

/// In the order of the nodes, of which none may be dead.
std::vector<WeightRead> find_weight_reads(const Graph& graph,
                                          const std::function<bool(const Variable&)>& is_chosen,
                                          int64_t bytes_between_copies = 0);

/// As `rewrite`, but the rule also gets the node's reads, whose operands it must replace.
Graph rewrite_weight_reads(
    const Graph& graph, const std::vector<WeightRead>& reads,
    const std::function<Tensors(const Node&, Tensors, std::span<const WeightRead>)>& rule,
    const std::function<void()>& finish = {});

}  // namespace tutti
