#include "core/ops/reductions.h"

#include <algorithm>
#include <ranges>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduced_axes.h"

namespace tutti {
namespace {

Tensor reduce(std::string_view op, Reduction reduction, const Tensor& x, const Axes& given,
              KeepAxes keep) {
  const Axes axes = resolve_axes(op, given, x);
  return axes.empty() ? x : drop_reduced(perform(op::Reduce{reduction, axes}, {x})[0], axes, keep);
}

Tensor arg_reduce(std::string_view op, Reduction reduction, const Tensor& x, int axis,
                  KeepAxes keep) {
  axis = resolve_axis(op, axis, x.shape());
  if (x.size(axis) == 0) refuse(op, "the axis is empty: " + to_string(x.type()));
  return drop_reduced(perform(op::ArgReduce{reduction, axis}, {x})[0], {axis}, keep);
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
  for (const int axis : resolve_axes("mean", axes, x)) count *= x.size(axis);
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

}  // namespace tutti
