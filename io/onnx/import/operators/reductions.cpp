#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

using Reduce = Tensor (*)(const Tensor&, const Axes&, KeepAxes);

KeepAxes keep_of(NodeView& node) {
  return node.flag("keepdims", true) ? KeepAxes::yes : KeepAxes::no;
}

/// The axes became an input in opset `since`. Integers pass through float64 if `is_real`.
template <typename Reduction = Reduce>
auto reducing(Reduction reduce, bool is_real = false, int since = 18) {
  return [=](NodeView& node) {
    const Tensor x = node[0];
    Axes axes = node.axes(node.moved_integers("axes", 1, since).value_or(Shape()), x.rank());
    if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = all_axes(x.rank());
    const bool is_upcast = is_real && !is_floating(x.dtype());
    return cast(reduce(is_upcast ? cast(x, DType::float64) : x, axes, keep_of(node)), x.dtype());
  };
}

/// PyTorch's `max(dim)` has the gradient of picking a place.
auto extreme(Reduce reduce, Tensor (*locate)(const Tensor&, int, KeepAxes)) {
  return [=](NodeView& node) {
    if (!node.node().picks_first) return reducing(reduce)(node);
    return reducing([=](const Tensor& x, const Axes& axes, KeepAxes keep) {
      if (axes.size() != 1) return reduce(x, axes, keep);
      const Tensor picked = gather(x, axes[0], locate(x, axes[0], KeepAxes::yes));
      return keep == KeepAxes::yes ? picked : squeeze(picked, axes[0]);
    })(node);
  };
}

Tensor sum_of_squares(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return sum(square(x), axes, keep);
}
Tensor norm_1(const Tensor& x, const Axes& axes, KeepAxes keep) { return sum(abs(x), axes, keep); }
Tensor log_of_sum(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return log(sum(x, axes, keep));
}

Tensor norm_2(const Tensor& x, const Axes& axes, KeepAxes keep) {
  return root_of_squares(sum_of_squares(x, axes, keep));
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes, KeepAxes keep) {
  const Tensor peak = stop_gradient(max(x, axes, KeepAxes::yes));
  const Tensor shift = where(is_finite(peak), peak, 0);
  const Tensor rest = log_of_sum(exp(x - shift), axes, keep);
  return rest + reshape(shift, rest.shape());
}

auto locating(Tensor (*locate)(const Tensor&, int, KeepAxes)) {
  return [locate](NodeView& node) {
    const Tensor x = node[0];
    const int axis = node.axis("axis", 0, x);
    if (!node.flag("select_last_index")) return locate(x, axis, keep_of(node));
    return (x.size(axis) - 1) - locate(flip(x, axis), axis, keep_of(node));
  };
}

Tensors top(NodeView& node) {
  const Tensor x = node[0];
  const int axis = node.axis("axis", -1, x);
  const int64_t count = node.opset() < 10 ? node.integer("k") : node.integer(1);
  node.require(count >= 0 && count <= x.size(axis), "k is beyond the axis");
  node.accept("sorted");
  const Order order = node.flag("largest", true) ? Order::descending : Order::ascending;
  const Tensor index = slice(argsort(x, axis, order), axis, 0, count);
  return {gather(x, axis, index), index};
}

/// x, moved on along an axis, with `fill` in the places that it leaves.
Tensor delayed(const Tensor& x, int axis, int64_t places, Scalar fill) {
  return slice(pad(x, axis, places, 0, fill), axis, 0, x.size(axis));
}

Tensor cumulative_product(const Tensor& x, int axis) {
  Tensor y = x;
  for (int64_t span = 1; span < x.size(axis); span *= 2) y = y * delayed(y, axis, span, 1);
  return y;
}

auto accumulating(Tensor (*accumulate)(const Tensor&, int), Scalar neutral) {
  return [=](NodeView& node) {
    Tensor x = node[0];
    const int axis = node.axes({node.integer(1)}, x.rank())[0];
    const bool is_reversed = node.flag("reverse");
    if (is_reversed) x = flip(x, axis);
    x = accumulate(node.flag("exclusive") ? delayed(x, axis, 1, neutral) : x, axis);
    return is_reversed ? flip(x, axis) : x;
  };
}

}  // namespace

Operators reductions() {
  return {
      {"ReduceSum", reducing(sum, false, 13)},
      {"ReduceMean", reducing(mean, true)},
      {"ReduceProd", reducing(product)},
      {"ReduceMax", extreme(max, argmax)},
      {"ReduceMin", extreme(min, argmin)},
      {"ReduceSumSquare", reducing(sum_of_squares)},
      {"ReduceL1", reducing(norm_1)},
      {"ReduceL2", reducing(norm_2, true)},
      {"ReduceLogSum", reducing(log_of_sum, true)},
      {"ReduceLogSumExp", reducing(log_sum_exp, true)},
      {"ArgMax", locating(argmax), kNoGradient},
      {"ArgMin", locating(argmin), kNoGradient},
      {"TopK", top},
      {"CumSum", accumulating(cumulative_sum, 0)},
      {"CumProd", accumulating(cumulative_product, 1)},
  };
}

}  // namespace tutti::onnx_import
