#pragma once

// Strided memory layouts, such as row-major (NCHW) and channels last (NHWC), and loops over their
// elements.

#include <array>
#include <optional>

#include "core/base/shape.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Where a tensor's elements are in a block of memory. The stride of an axis of size 1 means
/// nothing, so compare layouts with the functions below.
struct Layout {
  Strides strides;
  int64_t offset = 0;  ///< Of the first element, in elements.

  bool operator==(const Layout&) const = default;
};

/// A layout without gaps whose axes are stored in the given order, outermost first.
Layout dense_layout(const Shape& shape, const Axes& order);
Layout row_major(const Shape& shape);
/// For a shape [N, C, ...]: the layout with C innermost.
Layout channels_last(const Shape& shape);

/// Whether both sets of strides take each index of `shape` to the same place.
bool same_strides(const Shape& shape, const Strides& a, const Strides& b);
bool is_row_major(const Shape& shape, const Strides& strides);
/// The axes from the largest stride to the smallest. Axes of size 1 or stride 0 keep their places.
Axes memory_order(const Shape& shape, const Strides& strides);
/// How many different elements a tensor has: its count, less what broadcasting repeats.
int64_t distinct_count(const Shape& shape, const Strides& strides);
/// Strides that show the same elements, in row-major order, under another shape, if any do.
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);

/// Steps an index to the next in row-major order. After the last it wraps and returns false.
bool next_index(Shape& index, const Shape& shape);
int64_t offset_of(const Shape& index, const Strides& strides);

/// Calls `visit(index)` for every index of `shape`, in row-major order.
template <typename Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  if (element_count(shape) == 0) return;
  Shape index(shape.size(), 0);
  do {
    visit(static_cast<const Shape&>(index));
  } while (next_index(index, shape));
}

/// Calls `visit(offsets)` for every index of `shape`, in row-major order, with the index's offset
/// under each of the sets of strides. It allocates nothing.
template <size_t N, typename Visit>
void for_each_offset(const Shape& shape, const std::array<Strides, N>& strides, const Visit& visit,
                     std::array<int64_t, N> offsets = {}, size_t axis = 0) {
  if (axis == shape.size()) {
    visit(offsets);
    return;
  }
  for (int64_t i = 0; i < shape[axis]; ++i) {
    for_each_offset(shape, strides, visit, offsets, axis + 1);
    for (size_t k = 0; k < N; ++k) offsets[k] += strides[k][axis];
  }
}

}  // namespace tutti
#pragma GCC visibility pop
