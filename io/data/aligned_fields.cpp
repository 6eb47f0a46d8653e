#include "io/data/aligned_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/graph/tensor.h"
#include "core/ops/ops.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

constexpr int64_t kFirstPixel = int64_t{1} << 40;

/// Where a field's height may be: first if its channels are last, and else next to last.
std::vector<int> height_axes(const Field& field, bool prefers_channels_last) {
  const int rank = field.type.rank();
  if (rank < 2 || field.is_mask || field.is_padded) return {};
  if (rank != 3) return {rank - 2};
  return prefers_channels_last ? std::vector{0, 1} : std::vector{1, 0};
}

}  // namespace

AlignedField::AlignedField(size_t index, const TensorType& type, int height_axis)
    : index_(index), type_(type), height_axis_(height_axis) {}

std::vector<AlignedField> AlignedField::among(const Fields& fields, const Setting& transform) {
  const Field& image = fields.front();
  if (image.is_encoded || image.type.rank() < 2) return {};
  const Region size = raster_of(image).region;
  std::vector<AlignedField> found;
  for (size_t i = 1; i < fields.size(); ++i) {
    const Shape& shape = fields[i].type.shape;
    const std::vector<int> axes = height_axes(fields[i], image.is_pixels);
    const auto fits = [&](int axis) {
      return shape[axis] == size.height && shape[axis + 1] == size.width;
    };
    const auto is_scaled = [&](int axis) {
      constexpr int64_t kLeastSide = 5;  // Less may be channels, or a box's corners.
      return std::min(shape[axis], shape[axis + 1]) >= kLeastSide &&
             shape[axis] * size.width == shape[axis + 1] * size.height;
    };
    if (const auto axis = std::ranges::find_if(axes, fits); axis != axes.end()) {
      found.push_back({i, fields[i].type, *axis});
    } else if (fields[i].role == Field::Role::target && std::ranges::any_of(axes, is_scaled)) {
      transform.reject(
          fmt::format("it moves the pixels of '{}', which is {}x{}, and those of the target, {}, "
                      "cannot follow; "
                      "save both in one size, or remove it",
                      image.name, size.height, size.width, to_string(fields[i].type)));
    }
  }
  return found;
}

void AlignedField::resize(Shape& shape, const Region& size) const {
  shape[height_axis_] = size.height;
  shape[height_axis_ + 1] = size.width;
}

std::vector<int64_t> AlignedField::numbered_pixels(const Region& size) {
  std::vector<int64_t> numbers(size.height * size.width);
  std::iota(numbers.begin(), numbers.end(), kFirstPixel);
  return numbers;
}

void AlignedField::gather(const std::byte* stored, std::span<const int64_t> numbers,
                          std::byte* out) const {
  const Shape& shape = type_.shape;
  const int64_t planes = element_count(Shape(shape.begin(), shape.begin() + height_axis_));
  const size_t plane_bytes = type_.bytes() / planes;
  const size_t pixel_bytes = plane_bytes / pixels_in(type_);
  const auto channels = static_cast<int64_t>(pixel_bytes / size_of(type_.dtype));
  Tensor padding;
  int64_t fill = 0;
  for (int64_t plane = 0; plane < planes; ++plane, stored += plane_bytes) {
    for (const int64_t number : numbers) {
      const bool is_padding = number < kFirstPixel;
      if (is_padding && (!padding.defined() || number != fill))
        padding = full({type_.dtype, {channels}}, fill = number).clone();
      std::memcpy(out,
                  is_padding ? padding.data() : stored + ((number - kFirstPixel) * pixel_bytes),
                  pixel_bytes);
      out += pixel_bytes;
    }
  }
}

}  // namespace tutti
