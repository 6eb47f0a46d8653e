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
  for (int axis = 0; axis < std::ssize(to) && !features.axis; ++axis) {
    if (features.merged == std::pair(count_before(to, axis), to[axis])) features.axis = axis;
  }
  if (features.axis) features.merged.reset();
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
  // So does attention, whose values are either operand.
  if (has_input[node.inputs[is_data_first ? 1 : 0].node]) {
    const std::optional<FeatureAxis>& values = axes[node.inputs[1].node];
    if (values && values->axis == last && graph.type(node.inputs[1]).rank() == last + 1)
      return values;
    return keeps_features ? before : std::nullopt;
  }
  // And so does a fixed matrix, such as that of a linear Resize.
  const bool is_within_rows =
      is_data_first && before && before->merged && last == 1 &&
      node.types[0].shape[0] %
              std::max<int64_t>(before->merged->first * before->merged->second, 1) ==
          0;
  return keeps_features || is_within_rows ? before : std::nullopt;
}

/// The features of two operands together. The later one's count, unless their axis is unknown, or
/// it has only mixed the places of a convolution's result.
FeatureAxis joined(const FeatureAxis& earlier, FeatureAxis later) {
  if (earlier.axis && !later.axis) return earlier;
  if (!earlier.axis) return later;
  const bool agree = earlier.axis == later.axis;
  if (!agree && earlier.is_anchored && !later.is_channels) return earlier;
  later.is_anchored = agree && (earlier.is_anchored || later.is_anchored);
  return later;
}

/// What an op that is no layer makes of its operands' features.
std::optional<FeatureAxis> handed_on(const Graph& graph, const Node& node,
                                     const std::vector<std::optional<FeatureAxis>>& axes) {
  const Shape& to = node.types[0].shape;
  Values operands = node.inputs;
  std::ranges::sort(operands, {}, &Value::node);
  std::optional<FeatureAxis> features;
  for (const Value input : operands) {
    const std::optional<FeatureAxis>& own = axes[input.node];
    const int rank = graph.type(input).rank();
    // An axis beyond the rank is that of another of the operand's results.
    if (own && own->axis.value_or(-1) < rank &&
        (rank == std::ssize(to) || is<op::Reshape>(node.op)))
      features = features ? joined(*features, *own) : own;
  }
  if (!features) return std::nullopt;
  const Shape& from = graph.type(node.inputs[0]).shape;
  if (is<op::Reshape>(node.op)) return after_reshape(*features, from, to);
  if (const auto* swap = op_cast<op::Transpose>(node.op)) {
    features->merged.reset();
    if (!features->axis) return features;
    features->axis =
        static_cast<int>(std::ranges::find(swap->order, *features->axis) - swap->order.begin());
  }
  if (!is<op::Broadcast>(node.op)) return features;
  // A gate or a norm's statistic is the same for all features, and says nothing of them.
  const auto& [shape, axis] = features->last_seen;
  const bool is_repeated = features->axis ? from[*features->axis] != to[*features->axis]
                                          : axis >= 0 && shape.at(axis) == 1;
  return is_repeated ? std::nullopt : features;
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
      own = FeatureAxis{.axis = 1, .is_channels = true, .is_anchored = true};
    } else if (is<op::MatMul>(node.op)) {
      own = features_of_matmul(graph, node, kinds[n] != LayerKind::none, has_input, axes);
      // A product with a constant is a linear layer, and not a Resize, unless it keeps the features
      // of an image or of a convolution.
      const bool is_of_tokens =
          own && (rank == 3 || (own->last_seen.first.size() == 3 && !own->is_channels));
      if (constants == Constants::may_be_weights && !has_input[node.inputs[1].node] &&
          (!own || is_of_tokens))
        own = FeatureAxis{rank - 1};
    } else {
      own = handed_on(graph, node, axes);
    }
    if (own && own->axis) own->last_seen = {node.types[0].shape, *own->axis};
  }
  return axes[output.node];
}

std::optional<int> channel_axis_of(const Graph& graph, Value value, Constants constants) {
  const std::optional<FeatureAxis> found = feature_axis_of(graph, value, constants);
  if (!found) return std::nullopt;
  const auto& [shape, axis] = found->last_seen;
  return shape == graph.type(value).shape && axis > 0 ? std::optional(axis) : std::nullopt;
}

}  // namespace tutti
