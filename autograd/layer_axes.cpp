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
      return {axis, features.is_channels};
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
  const bool is_within_rows =
      is_data_first && before && before->merged && last == 1 &&
      node.types[0].shape[0] %
              std::max<int64_t>(before->merged->first * before->merged->second, 1) ==
          0;
  return is_fixed && (keeps_features || is_within_rows) ? before : std::nullopt;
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
      continue;
    }
    if (is<op::MatMul>(node.op)) {
      own = features_of_matmul(graph, node, kinds[n] != LayerKind::none, has_input, axes);
      // Without features to keep, a product with a constant is a linear layer, and not a Resize.
      if (constants == Constants::may_be_weights && !has_input[node.inputs[1].node] &&
          (!own || rank == 3))
        own = FeatureAxis{rank - 1};
      continue;
    }
    // Any other op hands on the axis of its latest operand that has one.
    std::optional<Value> source;
    for (const Value input : node.inputs) {
      const bool fits = graph.type(input).rank() == rank || is<op::Reshape>(node.op);
      if (fits && axes[input.node] && (!source || input.node > source->node)) source = input;
    }
    if (source) own = axes[source->node];
    if (!source || !own) continue;
    const Shape& from = graph.type(*source).shape;
    if (own->axis >= std::ssize(from)) {
      own.reset();  // It was that of another of the operand's results.
    } else if (const auto* swap = op_cast<op::Transpose>(node.op)) {
      own->merged.reset();
      if (!own->axis) continue;
      own->axis =
          static_cast<int>(std::ranges::find(swap->order, *own->axis) - swap->order.begin());
    } else if (is<op::Reshape>(node.op)) {
      own = after_reshape(*own, from, node.types[0].shape);
    }
  }
  return axes[output.node];
}

}  // namespace tutti
