#pragma once

// How every reduction treats its `axes` and `keep` arguments.

#include <algorithm>
#include <ranges>
#include "core/ops/arrangement.h"
#include "core/ops/reductions.h"

namespace tutti {

inline Axes resolve_axes(std::string_view op, Axes axes, const Tensor& x) {
  for (int& axis : axes) axis = resolve_axis(op, axis, x.shape());
  std::ranges::sort(axes);
  return axes;
}

inline Tensor drop_reduced(const Tensor& result, const Axes& axes, KeepAxes keep) {
  if (keep == KeepAxes::yes) return result;
  Shape shape = result.shape();
  for (const int axis : axes | std::views::reverse) shape.erase(shape.begin() + axis);
  return reshape(result, shape);
}

}  // namespace tutti
