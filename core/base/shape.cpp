#include "core/base/shape.h"

#include <fmt/format.h>

#include <numeric>

#include "core/base/error.h"

namespace tutti {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kLimit) {
      throw Error(fmt::format("no tensor can have the shape {}", to_string(shape)));
    }
  }
  return count;
}

Shape concat_shapes(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Axes all_axes(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", name_of(type.dtype), to_string(type.shape));
}

}  // namespace tutti
