#include "core/ops/arrangement.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

/// An axis of the result of adding one to `shape`.
int resolve_new_axis(std::string_view op, int axis, Shape shape) {
  shape.push_back(1);
  return resolve_axis(op, axis, shape);
}

Tensor spread_index(std::string_view op, const Tensor& x, int axis, const Tensor& index) {
  if (index.rank() != x.rank()) {
    refuse(op, fmt::format("the index needs as many axes as the tensor: {}, {}",
                           to_string(x.shape()), to_string(index.shape())));
  }
  Shape shape = x.shape();
  shape[axis] = index.size(axis);
  return broadcast_to(index, shape);
}

Tensor scattered(op::Scatter scatter, const Tensor& x, const Tensor& index, const Tensor& updates) {
  const std::string name = name_of(scatter);
  scatter.axis = resolve_axis(name, scatter.axis, x.shape());
  const Tensor spread = spread_index(name, x, scatter.axis, index);
  const Shape shape = broadcast_shapes(name, spread.shape(), updates.shape());
  return perform(scatter, {x, spread, broadcast_to(updates, shape)})[0];
}

}  // namespace

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      refuse(op, fmt::format("shapes do not broadcast: {}, {}", to_string(a), to_string(b)));
    }
    ++size;
  }
  return result;
}

Tensor reshape(const Tensor& x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t known = std::ranges::min(shape) > 0 ? element_count(shape) : 0;
    *open = -1;
    if (known == 0 || x.count() % known != 0) {
      refuse("reshape", fmt::format("{} cannot become {}", to_string(x.shape()), to_string(shape)));
    }
    *open = x.count() / known;
  }
  return shape == x.shape() ? x : perform(op::Reshape{std::move(shape)}, {x})[0];
}

Tensor flatten(const Tensor& x, int first) {
  const int kept = first == x.rank() ? first : resolve_axis("flatten", first, x.shape());
  Shape shape(x.shape().begin(), x.shape().begin() + kept);
  shape.push_back(element_count({x.shape().begin() + kept, x.shape().end()}));
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + resolve_new_axis("unsqueeze", axis, shape), 1);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, int axis) {
  Shape shape = x.shape();
  const auto size = shape.begin() + resolve_axis("squeeze", axis, shape);
  if (*size != 1) refuse("squeeze", fmt::format("axis {} of {} is not 1", axis, to_string(shape)));
  shape.erase(size);
  return reshape(x, shape);
}

Tensor permute(const Tensor& x, Axes order) {
  for (int& axis : order) axis = resolve_axis("permute", axis, x.shape());
  return order == all_axes(x.rank()) ? x : perform(op::Transpose{std::move(order)}, {x})[0];
}

Tensor transpose(const Tensor& x, int a, int b) {
  Axes order = all_axes(x.rank());
  std::swap(order[resolve_axis("transpose", a, x.shape())],
            order[resolve_axis("transpose", b, x.shape())]);
  return permute(x, order);
}

Tensor move_axis(const Tensor& x, int from, int to) {
  from = resolve_axis("move_axis", from, x.shape());
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + resolve_axis("move_axis", to, x.shape()), from);
  return permute(x, order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  Shape lifted = x.shape();
  if (shape.size() > lifted.size()) lifted.insert(lifted.begin(), shape.size() - lifted.size(), 1);
  const Tensor aligned = reshape(x, lifted);
  return lifted == shape ? aligned : perform(op::Broadcast{shape}, {aligned})[0];
}

Tensor per_channel(const Tensor& vector, const Tensor& x) {
  const int64_t channels = x.size(1);
  if (vector.shape() != Shape{channels}) {
    refuse("per_channel", fmt::format("{} is not one entry for each channel of {}",
                                      to_string(vector.shape()), to_string(x.shape())));
  }
  Shape shape(x.rank() - 1, 1);
  shape[0] = channels;
  return reshape(vector, shape);
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t stop, int64_t step) {
  axis = resolve_axis("slice", axis, x.shape());
  if (step == 0) refuse("slice", "the step cannot be 0");
  const int64_t size = x.size(axis);
  step = std::clamp(step, -size - 1, size + 1);
  const auto clip = [&](int64_t bound) {
    if (bound < 0) bound += size;
    return step > 0 ? std::clamp<int64_t>(bound, 0, size)
                    : std::clamp<int64_t>(bound, -1, size - 1);
  };
  const int64_t first = clip(start);
  const int64_t span = step > 0 ? clip(stop) - first : first - clip(stop);
  const int64_t count = span > 0 ? ceil_div(span, std::abs(step)) : 0;
  return perform(op::Slice{axis, count > 0 ? first : 0, count, step}, {x})[0];
}

Tensor select(const Tensor& x, int axis, int64_t index) {
  axis = resolve_axis("select", axis, x.shape());
  if (index < -x.size(axis) || index >= x.size(axis))
    refuse("select",
           fmt::format("index {} is outside axis {} of {}", index, axis, to_string(x.shape())));
  const op::Slice one{axis, index < 0 ? index + x.size(axis) : index, 1, 1};
  return squeeze(perform(one, {x})[0], axis);
}

Tensor flip(const Tensor& x, int axis) { return slice(x, axis, -1, INT64_MIN, -1); }

Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after, Scalar fill) {
  axis = resolve_axis("pad", axis, x.shape());
  if (std::min(before, after) < 0)
    refuse("pad", fmt::format("it cannot add {} and {} elements to {}; slice takes some away",
                              before, after, to_string(x.shape())));
  return perform(op::Pad{axis, before, before + x.size(axis) + after, 1},
                 {x, Tensor::scalar(fill, x.dtype())})[0];
}

Tensor pad(const Tensor& x, int axis, int64_t before, int64_t after, Border border) {
  axis = resolve_axis("pad", axis, x.shape());
  const int64_t size = x.size(axis);
  const int64_t most = std::max(before, after);
  const int64_t room = border == Border::reflect ? size - 1 : size;
  if (std::min(before, after) < 0 || (most > room && (border != Border::edge || size == 0))) {
    refuse("pad", fmt::format("axis {} of {} cannot be padded by {} and {} with its own elements",
                              axis, to_string(x.shape()), before, after));
  }
  const auto run = [&](int64_t start, int64_t count, int64_t step) {
    return perform(op::Slice{axis, start, count, step}, {x})[0];
  };
  const auto beyond = [&](int64_t count, bool is_front) {
    if (border == Border::wrap) return run(is_front ? size - count : 0, count, 1);
    if (border == Border::reflect) return run(is_front ? count : size - 2, count, -1);
    Shape shape = x.shape();
    shape[axis] = count;
    return broadcast_to(run(is_front ? 0 : size - 1, 1, 1), shape);
  };
  Tensors parts{x};
  if (before > 0) parts.insert(parts.begin(), beyond(before, true));
  if (after > 0) parts.push_back(beyond(after, false));
  return concat(parts, axis);
}

Tensor concat(const Tensors& parts, int axis) {
  if (parts.empty()) refuse("concat", "there is nothing to join");
  axis = resolve_axis("concat", axis, parts[0].shape());
  return parts.size() == 1 ? parts[0] : perform(op::Concat{axis}, parts)[0];
}

Tensor stack(const Tensors& parts, int axis) {
  Tensors layers;
  for (const Tensor& part : parts) layers.push_back(unsqueeze(part, axis));
  return concat(layers, axis);
}

Tensor gather(const Tensor& x, int axis, const Tensor& index) {
  axis = resolve_axis("gather", axis, x.shape());
  return perform(op::Gather{axis}, {x, spread_index("gather", x, axis, index)})[0];
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& updates) {
  return scattered({axis, true}, x, index, updates);
}

Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& updates) {
  return scattered({axis, false}, x, index, updates);
}

Tensor take(const Tensor& x, int axis, const Tensor& index) {
  axis = resolve_axis("take", axis, x.shape());
  Shape along(x.rank(), 1);
  along[axis] = index.count();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), index.shape().begin(), index.shape().end());
  return reshape(gather(x, axis, reshape(index, along)), shape);
}

}  // namespace tutti
