#include "core/graph/op.h"

#include <utility>
#include "core/base/overloaded.h"
#include "core/graph/routine.h"

namespace tutti {

bool op::Constant::operator==(const Constant& other) const {
  if (data.type() != other.data.type()) return false;
  return data.count() == 1 ? data.item() == other.data.item() : data.data() == other.data.data();
}

std::string name_of(const Op& op) {
  return std::visit(
      Overloaded{[](const op::Map& map) { return std::string(row_of(map.scalar).name); },
                 [](const op::CallOut& call) { return call.routine->name(); },
                 [](const op::Scatter& scatter) {
                   return std::string(scatter.adds ? "scatter_add" : "scatter");
                 },
                 [](const op::Composite& composite) { return composite->name(); },
                 [](const auto& other) { return std::string(other.kName); }},
      op);
}

std::optional<Layout> view_layout(const Op& view, const Shape& shape, const Layout& layout) {
  Layout result = layout;
  if (const auto* reshape = std::get_if<op::Reshape>(&view)) {
    std::optional<Strides> strides = reshaped_strides(shape, layout.strides, reshape->shape);
    if (!strides) return std::nullopt;
    result.strides = std::move(*strides);
  } else if (const auto* transpose = std::get_if<op::Transpose>(&view)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      result.strides[axis] = layout.strides[transpose->order[axis]];
    }
  } else if (const auto* broadcast = std::get_if<op::Broadcast>(&view)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != broadcast->shape[axis]) result.strides[axis] = 0;
    }
  } else {
    const auto& slice = std::get<op::Slice>(view);
    if (slice.count > 0) result.offset += slice.start * layout.strides[slice.axis];
    if (slice.count > 1) result.strides[slice.axis] *= slice.step;
  }
  return result;
}

std::vector<Call> parts_of(const Call& call) {
  const auto* group = op_cast<op::FusedGroup>(call.op);
  if (group == nullptr) return {call};
  std::vector<Call> parts;
  auto inputs = call.inputs.begin();
  auto outputs = call.outputs.begin();
  for (const op::Fused& loop : group->loops) {
    const auto first_input = std::exchange(inputs, inputs + loop.input_count());
    const auto first_output = std::exchange(outputs, outputs + std::ssize(loop.results));
    parts.push_back({loop, {first_input, inputs}, {first_output, outputs}});
  }
  return parts;
}

void choose_channels_last(Call& call) {
  for (Operand& input : call.inputs) input.layout = channels_last(input.type.shape);
  for (Operand& output : call.outputs) output.layout = channels_last(output.type.shape);
}

}  // namespace tutti
