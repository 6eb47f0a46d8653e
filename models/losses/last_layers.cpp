#include "models/losses/last_layers.h"

namespace tutti {

OutputForm::Features features_of(const Graph& graph, Value output) {
  using Features = OutputForm::Features;
  const Shape& shape = graph.type(output).shape;
  if (shape.size() != 3) return Features::last;
  const std::optional<FeatureAxis> found = feature_axis_of(graph, output);
  if (!found || found->axis == 2) return Features::last;
  if (found->axis == 1 && found->is_channels) return Features::second;
  // A linear layer before a transpose, or a weight in front of the data, may as well mix the places
  // as give the classes.
  if (shape[1] == 1) return Features::last;
  return shape[1] == shape[2] ? Features::unclear : Features::moved;
}

}  // namespace tutti
