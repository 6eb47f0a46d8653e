#pragma once

// Ops that move elements without computing on them.

#include <string_view>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The shape that both broadcast to. Throws in the name of `op` if there is none.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

// Views. On data they share its memory, except for a reshape that strides cannot express.

/// One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, Shape shape);
/// Merges the axes from `first` on into one.
Tensor flatten(const Tensor& x, int first = 0);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor squeeze(const Tensor& x, int axis);
/// Axis i of the result is axis `order[i]` of x.
Tensor permute(const Tensor& x, Axes order);
/// Swaps two axes.
Tensor transpose(const Tensor& x, int a = -2, int b = -1);
Tensor move_axis(const Tensor& x, int from, int to);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Shows a vector [C] as [C, 1, ...], so that it broadcasts along the channels of x [N, C, ...].
Tensor per_channel(const Tensor& vector, const Tensor& x);
/// Python's `x[start:stop:step]` along an axis: bounds may be negative, and are clipped.
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop, int64_t step = 1);
/// `x[index]` along an axis, which goes away.
Tensor select(const Tensor& x, int axis, int64_t index);
Tensor flip(const Tensor& x, int axis);

// Copies

Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after, Scalar fill = 0);
/// Padding modes (replicate, reflect, circular): abc as aa|abc|cc, cb|abc|ba or bc|abc|ab.
enum class Border : uint8_t { edge, reflect, wrap };
Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after, Border border);
Tensor concat(const Tensors& parts, int axis = 0);
Tensor stack(const Tensors& parts, int axis = 0);
/// NumPy's `take_along_axis`. The index is broadcast along the other axes.
Tensor gather(const Tensor& x, int axis, const Tensor& index);
/// x, with each update added where `gather` would have read it.
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& updates);
/// The same with each update written there. Of several for one place, the last stays.
Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& updates);
/// NumPy's `take`: the axis is replaced by the index's axes.
Tensor take(const Tensor& x, int axis, const Tensor& index);

}  // namespace tutti
#pragma GCC visibility pop
