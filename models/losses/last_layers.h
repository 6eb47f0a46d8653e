#pragma once

// Finds the layers of a traced model, and the axis on which the last of them leaves its features.

#include <vector>

#include "core/graph/graph.h"
#include "models/losses/loss.h"

namespace tutti {

inline bool is_map(const Op& op, ScalarOp scalar) {
  return is<op::Map>(op) && std::get<op::Map>(op).scalar == scalar;
}

enum class LayerKind : uint8_t {
  none,
  free,
  lookup,  ///< Of a free table's rows.
  /// Its results may be bounded: it is recurrent, or its weight has passed a sigmoid or the like.
  confined,
};

/// Which nodes combine the data with weights. Element-wise steps are no layers, and nor is a sum
/// under a softmax: those may mix distributions, as an ensemble or a transition matrix does.
std::vector<LayerKind> find_layers(const Graph& graph);

OutputForm::Features features_of(const Graph& graph, Value output);

}  // namespace tutti
