#pragma once

// Recognises what ONNX says with one node and our graph with several.

#include <optional>

#include "core/graph/graph.h"

namespace tutti {

/// The operands of a `Map` or `MatMul` before they were broadcast, if ONNX's own broadcasting gives
/// the same result from those. Otherwise the operands as they are.
Values unbroadcast_operands(const Graph& graph, const Node& node);

/// A `Conv`, or a `MatMul` of two matrices, whose only use is to have a bias added.
struct Biased {
  Value product;
  Value bias;  ///< [channels] for a convolution. Otherwise it broadcasts to the matmul's result.
};
/// `uses` counts each value's readers, the graph's outputs included.
std::optional<Biased> match_biased(const Graph& graph, const ValueMap<int>& uses, const Node& add);

/// Whole slices of a table, by their places along one axis, as an embedding looks them up.
struct Taken {
  Value table;
  int axis;
  Value index;  ///< Its axes replace that axis of the table.
};
/// For a `Gather`, or the `Reshape` that follows one.
std::optional<Taken> match_taken(const Graph& graph, const Node& node);

}  // namespace tutti
