#include "core/compile/loops/loop_nest.h"

#include <algorithm>

namespace tutti {
namespace {

Axes commonest_order(const Shape& shape, const std::vector<Operand>& operands) {
  std::vector<Axes> orders;
  for (const auto& [type, layout] : operands) {
    if (distinct_count(type.shape, layout.strides) == element_count(shape)) {
      orders.push_back(memory_order(shape, layout.strides));
    }
  }
  if (orders.empty()) return all_axes(shape.size());
  // A tie goes to the results, which come last: scattered writes cost more than scattered reads.
  std::ranges::reverse(orders);
  return std::ranges::max(orders, {},
                          [&](const Axes& order) { return std::ranges::count(orders, order); });
}

bool continues(const LoopNest::Level& outer, const LoopNest::Level& inner) {
  return outer.is_reduced == inner.is_reduced &&
         std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t far, int64_t near) { return far == near * inner.size; });
}

}  // namespace

LoopNest loop_nest(const Call& call) {
  const auto* fused = std::get_if<op::Fused>(&call.op);
  const Shape& shape = fused != nullptr ? fused->shape : call.outputs[0].type.shape;
  const Axes reduced = fused != nullptr ? fused->reduced_axes : Axes{};
  std::vector<Operand> operands = call.inputs;
  operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());

  const Axes order = commonest_order(shape, operands);
  for (int i = 0; fused != nullptr && i < std::ssize(fused->instructions); ++i) {
    if (const auto* random = fused->action<op::Fused::Random>(i))
      operands.push_back({{DType::uint32, shape}, random->layout});
  }

  LoopNest nest;
  for (const int axis : order) {
    if (shape[axis] == 1) continue;
    LoopNest::Level level{shape[axis], std::ranges::binary_search(reduced, axis)};
    for (const auto& [type, layout] : operands) {
      level.strides.push_back(type.shape[axis] == 1 ? 0 : layout.strides[axis]);
    }
    if (!nest.levels.empty() && continues(nest.levels.back(), level)) {
      level.size *= nest.levels.back().size;
      nest.levels.pop_back();
    }
    nest.levels.push_back(std::move(level));
  }
  return nest;
}

}  // namespace tutti
