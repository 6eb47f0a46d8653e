#pragma once

// Finds the layers of a traced model, and the axis on which the last of them leaves its features.

#include <optional>
#include <utility>
#include <vector>

#include "core/graph/graph.h"

namespace tutti {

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

/// Where a value has the output features of the nearest layer before it.
struct FeatureAxis {
  std::optional<int> axis;   ///< None, once a reshape has split it or merged it with another.
  bool is_channels = false;  ///< Whether that layer is a convolution.
  /// Of an axis that a reshape has merged: the product of the sizes before it, and its own size.
  std::optional<std::pair<int64_t, int64_t>> merged;
  /// The shape of the value in which the axis was last seen, and the axis there.
  std::pair<Shape, int> last_seen;
  /// Whether a convolution has set the axis, and no layer since has outvoted it.
  bool is_anchored = false;
};

/// A model that is traced without its variables has constants in their place.
enum class Constants : bool { are_fixed, may_be_weights };

/// Nothing if no layer comes before it, or if the ops since then hide the axis.
std::optional<FeatureAxis> feature_axis_of(const Graph& graph, Value output,
                                           Constants constants = Constants::are_fixed);

/// The axis of a value's channels, as opposed to its samples and places. It is also found where a
/// shuffle has hidden it and restored the shape.
std::optional<int> channel_axis_of(const Graph& graph, Value value,
                                   Constants constants = Constants::are_fixed);

}  // namespace tutti
