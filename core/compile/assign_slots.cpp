// A concatenation copies nothing if its parts are computed where they belong. The memory plan sees
// to that for any part that has the strides of its slot, and this pass gives parts those strides.

#include "core/compile/passes.h"
#include "core/compile/plan_memory.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

/// The layout that a view's operand needs for the view to have the given one.
std::optional<Layout> layout_beneath(const Graph& graph, const Node& view, const Layout& layout) {
  const Shape& shape = view.types[0].shape;
  if (is<op::Reshape>(view.op))
    return view_layout(op::Reshape{graph.type(view.inputs[0]).shape}, shape, layout);
  const auto* transpose = op_cast<op::Transpose>(view.op);
  if (transpose == nullptr) return std::nullopt;
  Layout beneath = layout;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    beneath.strides[transpose->order[axis]] = layout.strides[axis];
  return beneath;
}

/// Gives a value the layout, along with all that it is a view of, if its kernel can write that.
bool relayout(Graph& graph, Value value, const Layout& layout, const ValueMap<int>& uses,
              const Backend& backend) {
  Node& node = graph.nodes[value.node];
  if (uses[value] != 1) return false;
  if (is_view(node.op)) {
    const std::optional<Layout> beneath = layout_beneath(graph, node, layout);
    if (!beneath || !relayout(graph, node.inputs[0], *beneath, uses, backend)) return false;
  } else {
    Call call = graph.call(node);
    call.outputs[value.result].layout = layout;
    if (!(is<op::Map>(node.op) ? backend.fuses(call) : backend.accepts_layouts(call))) return false;
  }
  node.layouts[value.result] = layout;
  return true;
}

/// Scattered writes would cost more than the copy.
bool has_long_runs(const Shape& shape, const Strides& strides) {
  constexpr int64_t kShortestRun = 8;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 1 && shape[axis] >= kShortestRun) return true;
  }
  return false;
}

}  // namespace

Graph assign_slots(Graph graph, const Backend& backend) {
  const ValueMap<int> uses = use_counts(graph);
  for (const Node& node : graph.nodes) {
    if (!is<op::Concat>(node.op)) continue;
    const std::vector<Layout> slots = part_layouts(graph.call(node));
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto& [dtype, shape] = graph.type(node.inputs[i]);
      if (slots[i].offset * size_of(dtype) % kOperandAlignment == 0 &&
          has_long_runs(shape, slots[i].strides) &&
          !same_strides(shape, slots[i].strides, graph.layout(node.inputs[i]).strides)) {
        relayout(graph, node.inputs[i], {slots[i].strides}, uses, backend);
      }
    }
  }
  return graph;
}

}  // namespace tutti
