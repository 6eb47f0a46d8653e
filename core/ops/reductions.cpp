#include "core/ops/reductions.h"

#include <algorithm>
#include <ranges>

#include "core/context.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"
#include "core/trace.h"

namespace tutti {
namespace {

Axes resolved(std::string_view op, Axes axes, const Tensor& x) {
  for (int& axis : axes) axis = resolve_axis(op, axis, x.shape());
  std::ranges::sort(axes);
  return axes;
}

Tensor trimmed(const Tensor& result, const Axes& axes, KeepAxes keep) {
  if (keep == KeepAxes::yes) return result;
  Shape shape = result.shape();
  for (const int axis : axes | std::views::reverse) shape.erase(shape.begin() + axis);
  return reshape(result, shape);
}

Tensor reduce(std::string_view op, Reduction reduction, const Tensor& x, const Axes& given,
              KeepAxes keep) {
  const Axes axes = resolved(op, given, x);
  return axes.empty() ? x : trimmed(perform(op::Reduce{reduction, axes}, {x})[0], axes, keep);
}

Tensor arg_reduce(std::string_view op, Reduction reduction, const Tensor& x, int axis,
                  KeepAxes keep) {
  axis = resolve_axis(op, axis, x.shape());
  if (x.size(axis) == 0) refuse(op, "the axis is empty: " + to_string(x.type()));
  return trimmed(perform(op::ArgReduce{reduction, axis}, {x})[0], {axis}, keep);
}

}  // namespace

Tensor sum(const Tensor& x) { return sum(x, all_axes(x.rank())); }
Tensor mean(const Tensor& x) { return mean(x, all_axes(x.rank())); }
Tensor max(const Tensor& x) { return max(x, all_axes(x.rank())); }
Tensor min(const Tensor& x) { return min(x, all_axes(x.rank())); }

Tensor sum(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return reduce("sum", Reduction::sum, x, axes, keep);
}
Tensor product(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return reduce("product", Reduction::product, x, axes, keep);
}
Tensor max(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return reduce("max", Reduction::max, x, axes, keep);
}
Tensor min(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return reduce("min", Reduction::min, x, axes, keep);
}

Tensor mean(const Tensor& x, const Axes& axes, KeepAxes keep) {
  if (!is_floating(x.dtype())) refuse("mean", "it takes floats: " + to_string(x.type()));
  int64_t count = 1;
  for (const int axis : resolved("mean", axes, x)) count *= x.size(axis);
  // A 16-bit float would overflow on the sum, or on the count.
  const Tensor wide = is_half(x.dtype()) ? cast(x, DType::float32) : x;
  return cast(sum(wide, axes, keep) / count, x.dtype());
}

Tensor argmax(const Tensor& x, int axis, KeepAxes keep) {
  return arg_reduce("argmax", Reduction::max, x, axis, keep);
}
Tensor argmin(const Tensor& x, int axis, KeepAxes keep) {
  return arg_reduce("argmin", Reduction::min, x, axis, keep);
}

Tensor cumulative_sum(const Tensor& x, int axis) {
  return perform(op::CumulativeSum{resolve_axis("cumulative_sum", axis, x.shape())}, {x})[0];
}

Tensor argsort(const Tensor& x, int axis, Order order) {
  axis = resolve_axis("argsort", axis, x.shape());
  return perform(op::ArgSort{axis, order == Order::descending}, {x})[0];
}

Tensor largest_magnitudes(const Tensor& x, int64_t count) {
  return perform(op::Largest{count}, {cast(x, DType::float32)})[0];
}

Moments moments(const Tensor& x, const Axes& axes, KeepAxes keep) {
  const Axes sorted = resolved("moments", axes, x);
  const Tensors results = perform(op::Moments{sorted}, {x});
  return {trimmed(results[0], sorted, keep), trimmed(results[1], sorted, keep)};
}

}  // namespace tutti
