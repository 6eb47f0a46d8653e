#include "io/onnx/export/idioms.h"

#include <algorithm>
#include <span>

#include "core/ops/arrangement.h"

namespace tutti {
namespace {

bool ends_with(const Shape& shape, std::span<const int64_t> tail) {
  return tail.size() <= shape.size() &&
         std::ranges::equal(std::span(shape).last(tail.size()), tail);
}

/// Looks through views that only repeat a value or give it leading axes, as long as they leave
/// its last `kept` axes alone.
Value unbroadcast(const Graph& graph, Value value, size_t kept = 0) {
  while (is<op::Broadcast, op::Reshape>(graph.producer(value).op)) {
    const Node& view = graph.producer(value);
    const Shape& from = graph.type(view.inputs[0]).shape;
    const size_t unchanged = is<op::Broadcast>(view.op) ? kept : from.size();
    if (from.size() < kept || !ends_with(view.types[0].shape, std::span(from).last(unchanged)))
      break;
    // Without elements, equal last axes do not show that the others are all 1.
    if (element_count(from) == 0) break;
    value = view.inputs[0];
  }
  return value;
}

/// The vector that a value repeats along all axes but the second.
std::optional<Value> channel_vector(const Graph& graph, Value value) {
  Shape column(graph.type(value).rank() - 1, 1);
  column[0] = graph.type(value).shape[1];
  const Value source = unbroadcast(graph, value);
  const Node& reshape = graph.producer(source);
  if (!is<op::Reshape>(reshape.op) || !ends_with(graph.type(source).shape, column)) return {};
  if (graph.type(reshape.inputs[0]).shape != Shape{column[0]}) return {};
  return reshape.inputs[0];
}

}  // namespace

Values unbroadcast_operands(const Graph& graph, const Node& node) {
  const size_t kept = is<op::MatMul>(node.op) ? 2 : 0;
  const auto leading_axes = [&](const Shape& shape) {
    return Shape(shape.begin(), shape.end() - kept);
  };
  Values sources;
  Shape implied;
  for (const Value operand : node.inputs) {
    sources.push_back(unbroadcast(graph, operand, kept));
    implied = broadcast_shapes("export", implied, leading_axes(graph.type(sources.back()).shape));
  }
  return implied == leading_axes(node.types[0].shape) ? sources : node.inputs;
}

std::optional<Biased> match_biased(const Graph& graph, const ValueMap<int>& uses, const Node& add) {
  const auto* map = std::get_if<op::Map>(&add.op);
  if (map == nullptr || map->scalar != ScalarOp::add || !is_floating(map->result)) return {};
  const Value product = add.inputs[0];
  if (uses[product] != 1) return {};
  const Op& op = graph.producer(product).op;
  if (is<op::MatMul>(op) && add.types[0].rank() == 2) {
    return Biased{product, unbroadcast(graph, add.inputs[1])};
  }
  if (!is<op::Conv>(op)) return {};
  const std::optional<Value> bias = channel_vector(graph, add.inputs[1]);
  if (!bias) return {};
  return Biased{product, *bias};
}

std::optional<Taken> match_taken(const Graph& graph, const Node& node) {
  const Node& reader = is<op::Reshape>(node.op) ? graph.producer(node.inputs[0]) : node;
  const auto* gather = std::get_if<op::Gather>(&reader.op);
  if (gather == nullptr) return {};
  const auto beneath = [&]<typename View>(const View& /*kind*/, Value value) {
    return is<View>(graph.producer(value).op) ? graph.producer(value).inputs[0] : value;
  };
  const Value line = beneath(op::Broadcast{}, reader.inputs[1]);
  if (graph.type(line).count() != graph.type(line).shape[gather->axis]) return {};
  const Value index = beneath(op::Reshape{}, line);
  const Shape& places = graph.type(index).shape;
  Shape shape = graph.type(reader.inputs[0]).shape;
  shape.insert(shape.erase(shape.begin() + gather->axis), places.begin(), places.end());
  if (shape != node.types[0].shape || element_count(shape) == 0) return {};
  return Taken{reader.inputs[0], gather->axis, index};
}

}  // namespace tutti
