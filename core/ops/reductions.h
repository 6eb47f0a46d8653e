#pragma once

// Ops along axes: reductions, cumulative sums, sorting and top-k selection.

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Whether reduced axes stay in the result, with size 1.
enum class KeepAxes : bool { no, yes };

// Each reduces the axes in its list, which may be empty, or without a list all of them. A NaN
// spreads to its result. As in ONNX, the max of nothing is -inf or the least integer; min likewise.

Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);
Tensor product(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);

/// The int64 position of the first maximum.
Tensor argmax(const Tensor& x, int axis, KeepAxes keep = KeepAxes::no);
Tensor argmin(const Tensor& x, int axis, KeepAxes keep = KeepAxes::no);

/// Each element plus all those before it along the axis.
Tensor cumulative_sum(const Tensor& x, int axis);

enum class Order : bool { ascending, descending };
/// The int64 positions that sort x along an axis. Equal elements keep their order.
Tensor argsort(const Tensor& x, int axis, Order order = Order::ascending);

/// The int32 positions, in rising order, of a vector's `count` largest magnitudes as float32. Of
/// equal ones the first win. It takes linear time.
Tensor largest_magnitudes(const Tensor& x, int64_t count);

struct Moments {
  Tensor mean;
  Tensor variance;  ///< Divided by the count, not by one less.
};
Moments moments(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no);

}  // namespace tutti
#pragma GCC visibility pop
