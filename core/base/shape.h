#pragma once

// Shapes, strides and axes, and `TensorType`: a dtype with a shape.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/base/dtype.h"

#pragma GCC visibility push(default)
namespace tutti {

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;  ///< In elements. Zero repeats an element along an axis.
using Axes = std::vector<int>;

inline constexpr int kMaxRank = 12;

/// The product of the sizes. Throws if one is negative or the product exceeds 2^56.
int64_t element_count(const Shape& shape);
/// 0, 1, ..., rank - 1.
Axes all_axes(size_t rank);
Shape concat_shapes(Shape head, const Shape& tail);
/// "[64, 10]"
std::string to_string(const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

struct TensorType {
  DType dtype = DType::float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return element_count(shape); }
  size_t bytes() const { return static_cast<size_t>(count()) * size_of(dtype); }
  auto operator<=>(const TensorType&) const = default;
};
using TensorTypes = std::vector<TensorType>;

/// "float32[64, 10]"
std::string to_string(const TensorType& type);

}  // namespace tutti
#pragma GCC visibility pop
