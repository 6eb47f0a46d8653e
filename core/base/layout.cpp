#include "core/base/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/base/error.h"

namespace tutti {

Layout dense_layout(const Shape& shape, const Axes& order) {
  if (!std::ranges::is_permutation(order, all_axes(shape.size())))
    throw Error("a layout of " + to_string(shape) + " must list each of its axes once");
  Strides strides(shape.size());
  int64_t stride = 1;
  for (const int axis : order | std::views::reverse) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {strides};
}

Layout row_major(const Shape& shape) { return dense_layout(shape, all_axes(shape.size())); }

Layout channels_last(const Shape& shape) {
  Axes order = all_axes(shape.size());
  if (order.size() < 2) throw Error(to_string(shape) + " has no axis of channels");
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return dense_layout(shape, order);
}

bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return element_count(shape) == 0;
  }
  return true;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  return same_strides(shape, strides, row_major(shape).strides);
}

Axes memory_order(const Shape& shape, const Strides& strides) {
  Axes order = all_axes(shape.size());
  Axes places = order;
  std::erase_if(places, [&](int axis) { return shape[axis] <= 1 || strides[axis] == 0; });
  Axes sorted = places;
  std::ranges::stable_sort(sorted, std::greater{},
                           [&](int axis) { return std::abs(strides[axis]); });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

int64_t distinct_count(const Shape& shape, const Strides& strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 0) count *= shape[axis];
  }
  return count;
}

std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides,
                                        const Shape& to) {
  if (is_row_major(from, strides)) return row_major(to).strides;

  // From the innermost axis outwards, hand out runs of evenly spaced elements to the new axes.
  // A run grows by the next old axis only if that continues the spacing.
  Strides result(to.size());
  auto old_axis = std::ssize(from) - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (auto axis = std::ssize(to) - 1; axis >= 0; --axis) {
    for (; run % to[axis] != 0; --old_axis) {
      if (from[old_axis] == 1) continue;
      if (run == 1) stride = strides[old_axis];
      if (strides[old_axis] != stride * run) return std::nullopt;
      run *= from[old_axis];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

bool next_index(Shape& index, const Shape& shape) {
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

int64_t offset_of(const Shape& index, const Strides& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

}  // namespace tutti
