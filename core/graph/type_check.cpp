#include "core/graph/type_check.h"

#include <fmt/format.h>
#include <algorithm>
#include "core/graph/context.h"

namespace tutti {

const TensorType& TypeCheck::x() const {
  require(!operands_.empty(), "it needs an operand");
  return operands_[0];
}

int64_t TypeCheck::size(const TensorType& type, int axis) const {
  require_axis(type, axis);
  return type.shape[axis];
}

Shape TypeCheck::resized(Shape shape, int axis, int64_t size) const {
  require_axis({.shape = shape}, axis);
  shape[axis] = size;
  return shape;
}

Shape TypeCheck::reduced(const Axes& axes) const {
  require(std::ranges::adjacent_find(axes, std::greater_equal{}) == axes.end(),
          "an axis is named twice");
  Shape shape = x().shape;
  for (const int axis : axes) shape = resized(shape, axis, 1);
  return shape;
}

void TypeCheck::fail(std::string_view rule) const {
  std::vector<std::string> types;
  types.reserve(operands_.size());
  for (const TensorType& type : operands_) types.push_back(to_string(type));
  refuse(name_(), fmt::format("{}: {}", rule, fmt::join(types, ", ")));
}

void TypeCheck::require_operands(size_t count) const {
  require(operands_.size() == count, "wrong number of operands");
}

void TypeCheck::require_floats(size_t count) const {
  require_operands(count);
  for (const TensorType& type : operands_) {
    require(is_floating(type.dtype), "it takes floats");
    require(type.dtype == x().dtype, "types differ; cast one operand");
  }
}

void TypeCheck::require_axis(const TensorType& type, int axis) const {
  if (axis < 0 || axis >= type.rank()) fail(fmt::format("there is no axis {}", axis));
}

void TypeCheck::require_same_but_along(const TensorType& a, const TensorType& b, int axis) const {
  if (resized(a.shape, axis, size(b, axis)) != b.shape)
    fail(fmt::format("sizes may differ only along axis {}", axis));
}

}  // namespace tutti
