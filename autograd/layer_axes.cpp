#include "autograd/layer_axes.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/ops/composites/recurrence.h"
#include "core/ops/composites/softmax.h"

namespace tutti {
namespace {

int64_t count_before(const Shape& shape, int axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

/// The features move to the axis of their size that has as many elements before it.
FeatureAxis after_reshape(FeatureAxis features, const Shape& from, const Shape& to) {
  if (const std::optional<int> axis = std::exchange(features.axis, std::nullopt))
    features.merged = std::pair(count_before(from, *axis), from[*axis]);
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    if (features.merged == std::pair(count_before(to, axis), to[axis]))
      return {.axis = axis, .is_channels = features.is_channels};
  }
  return features;
}

/// The features of a matmul's result, given those of the nodes before it.
std::optional<FeatureAxis> features_of_matmul(const Graph& graph, const Node& node, bool is_layer,
                                              const std::vector<bool>& has_input,
                                              const std::vector<std::optional<FeatureAxis>>& axes) {
  const int last = node.types[0].rank() - 1;
  const bool is_data_first = has_input[node.inputs[0].node];
  const Value data = node.inputs[is_data_first ? 0 : 1];
  const std::optional<FeatureAxis>& before = axes[data.node];
  const int mixed = is_data_first ? last : last - 1;
  const bool keeps_features =
      before && before->axis && before->axis != mixed && graph.type(data).rank() == last + 1;
  // A weight in front of a layer's result mixes its places, as an adjacency matrix does.
  if (is_layer) return !is_data_first && keeps_features ? before : FeatureAxis{mixed};
  // So does a fixed matrix, such as that of a linear Resize.
  const bool is_fixed = !has_input[node.inputs[is_data_first ? 1 : 0].node];
  // And so does attention, whose values are either operand.
  if (const std::optional<FeatureAxis>& values = axes[node.inputs[1].node]; !is_fixed) {
    if (values && values->axis == last && graph.type(node.inputs[1]).rank() == last + 1)
      return values;
    return keeps_features ? before : std::nullopt;
  }
  const bool is_within_rows =
      is_data_first && before && before->merged && last == 1 &&
      node.types[0].shape[0] %
              std::max<int64_t>(before->merged->first * before->merged->second, 1) ==
          0;
  return keeps_features || is_within_rows ? before : std::nullopt;
}

/// What an op that is no layer makes of its operands' features. One whose axis is known comes
/// first. Then it is the latest, unless that has mixed the places of a residual stream.
std::optional<FeatureAxis> handed_on(const Graph& graph, const Node& node,
                                     const std::vector<std::optional<FeatureAxis>>& axes) {
  const Shape& to = node.types[0].shape;
  std::optional<Value> source;
  for (const Value input : node.inputs) {
    const bool fits = graph.type(input).rank() == std::ssize(to) || is<op::Reshape>(node.op);
    if (!fits || !axes[input.node]) continue;
    const std::optional<int> own = axes[input.node]->axis;
    const std::optional<int> other = source ? axes[source->node]->axis : std::nullopt;
    if (!source || (own && other && own != other ? input.node < source->node
                    : own == other               ? input.node > source->node
                                                 : own.has_value()))
      source = input;
  }
  if (!source) return std::nullopt;
  FeatureAxis features = axes[source->node].value();
  const Shape& from = graph.type(*source).shape;
  if (features.axis >= std::ssize(from)) return std::nullopt;  // It was of another result.
  if (is<op::Reshape>(node.op)) return after_reshape(features, from, to);
  if (const auto* swap = op_cast<op::Transpose>(node.op)) {
    features.merged.reset();
    if (!features.axis) return features;
    features.axis =
        static_cast<int>(std::ranges::find(swap->order, *features.axis) - swap->order.begin());
  }
  // A gate or a norm's statistic is the same for all features, and says nothing of them.
  const bool is_repeated =
      is<op::Broadcast>(node.op) &&
      (features.axis ? from[*features.axis] != to[*features.axis] : features.size == 1);
  return is_repeated ? std::nullopt : std::optional(features);
}

/// Whether an op may confine a weight, as an exponential keeps it positive.
bool may_confine(const Graph& graph, const Node& node) {
  using enum ScalarOp;
  const auto* map = op_cast<op::Map>(node.op);
  if (map == nullptr) return is<op::Softmax>(node.op);
  if (map->scalar == multiply) return node.inputs[0] == node.inputs[1];
  if (map->scalar == divide) return !graph.uniform_constant(node.inputs[1]);
  return std::ranges::count(std::array{cast, stop_gradient, negate, add, subtract}, map->scalar) ==
         0;
}

}  // namespace

std::vector<LayerKind> find_layers(const Graph& graph) {
  std::vector<bool> has_input(graph.nodes.size());
  std::vector<bool> has_state(graph.nodes.size());
  std::vector<bool> is_confined(graph.nodes.size());
  std::vector<LayerKind> kinds(graph.nodes.size());
  const auto is_weight = [&](Value x) { return has_state[x.node] && !has_input[x.node]; };
  const auto is_softmax = [&](Value x) {
    return is<op::Softmax>(graph.producer(graph.viewed(x)).op);
  };
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    const auto any = [&](const std::vector<bool>& has) {
      return std::ranges::any_of(node.inputs, [&](Value x) -> bool { return has[x.node]; });
    };
    has_input[n] = is<op::Input>(node.op) || any(has_input);
    has_state[n] = is<op::State>(node.op) || any(has_state);
    is_confined[n] = is_weight({n}) && (any(is_confined) || may_confine(graph, node));
    if (!has_input[n] || is<op::Map>(node.op) || std::ranges::none_of(node.inputs, is_weight) ||
        std::ranges::any_of(node.inputs, is_softmax))
      continue;
    kinds[n] = any(is_confined) || is<op::Recurrence>(node.op) ? LayerKind::confined
               : is<op::Gather>(node.op)                       ? LayerKind::lookup
                                                               : LayerKind::free;
  }
  return kinds;
}

std::optional<FeatureAxis> feature_axis_of(const Graph& graph, Value output, Constants constants) {
  const std::vector<LayerKind> kinds = find_layers(graph);
  std::vector<std::optional<FeatureAxis>> axes(graph.nodes.size());
  std::vector<bool> has_input(graph.nodes.size());
  for (int n = 0; n <= output.node; ++n) {
    const Node& node = graph.nodes[n];
    has_input[n] = is<op::Input>(node.op) || std::ranges::any_of(node.inputs, [&](Value x) -> bool {
                     return has_input[x.node];
                   });
    if (node.types.empty()) continue;
    const int rank = node.types[0].rank();
    std::optional<FeatureAxis>& own = axes[n];
    if (is<op::Conv, op::ConvInputGrad>(node.op)) {
      own = FeatureAxis{1, true};
    } else if (is<op::MatMul>(node.op)) {
      own = features_of_matmul(graph, node, kinds[n] != LayerKind::none, has_input, axes);
      // Without features to keep, a product with a constant is a linear layer, and not a Resize.
      if (constants == Constants::may_be_weights && !has_input[node.inputs[1].node] &&
          (!own || rank == 3))
        own = FeatureAxis{rank - 1};
    } else {
      own = handed_on(graph, node, axes);
    }
    if (own && own->axis && *own->axis >= 0 && *own->axis < rank)
      own->size = node.types[0].shape[*own->axis];
  }
  return axes[output.node];
}

std::optional<int> channel_axis_of(const Graph& graph, Value value, Constants constants) {
  const Shape& shape = graph.type(value).shape;
  const int last = static_cast<int>(shape.size()) - 1;
  const std::optional<FeatureAxis> found = feature_axis_of(graph, value, constants);
  if (!found) return std::nullopt;
  if (found->axis > 0) return found->axis;
  if ((shape[1] == found->size) == (shape[last] == found->size)) return std::nullopt;
  return shape[1] == found->size ? 1 : last;
}

}  // namespace tutti
