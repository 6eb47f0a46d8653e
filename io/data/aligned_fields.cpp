#include "io/data/aligned_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "core/graph/tensor.h"
#include "core/ops/ops.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

constexpr int64_t kFirstPixel = int64_t{1} << 40;
/// An axis with no more places may be channels, or a box's corners.
constexpr int64_t kMostPixelChannels = 4;

/// Where a field's height may be: first if its channels are last, and else next to last.
std::vector<int> height_axes(const Field& field, const Field& image) {
  const int rank = field.type.rank();
  if (rank < 2 || image.is_encoded || field.is_mask || field.is_padded) return {};
  if (rank != 3) return {rank - 2};
  return image.is_pixels ? std::vector{0, 1} : std::vector{1, 0};
}

std::optional<int> aligned_axis(const Field& field, const Field& image) {
  const Region size = raster_of(image).region;
  for (const int axis : height_axes(field, image)) {
    if (field.type.shape[axis] == size.height && field.type.shape[axis + 1] == size.width)
      return axis;
  }
  return std::nullopt;
}

/// Labels may be stored as floats or as bytes too, so it goes by a few samples: an image has
/// fractions, or is an input with many levels.
bool holds_image(const Dataset& data, size_t index) {
  constexpr int64_t kSamples = 16;
  constexpr size_t kMostLabels = 64;
  const Field& field = data.fields()[index];
  const bool has_levels = field.role == Field::Role::input && field.type.dtype == DType::uint8;
  if (!has_levels && !is_floating(field.type.dtype)) return false;
  const Tensor sample = Tensor::empty(field.type);
  std::set<double> levels;
  const int64_t count = std::min(kSamples, data.size());
  for (int64_t i = 0; i < count; ++i) {
    if (!read_if_valid(data, i * data.size() / count, index, sample.data())) continue;
    for (const double value : sample.values()) {
      if (has_levels) levels.insert(value);
      if (std::abs(value - std::round(value)) > 0 || levels.size() > kMostLabels) return true;
    }
  }
  return false;
}

bool interpolates(const Setting& transform) {
  const Setting* how = transform.find("interpolation");
  return how != nullptr && !how->is("nearest");
}

}  // namespace

AlignedField::AlignedField(const Dataset& data, size_t index, int height_axis)
    : index_(index),
      height_axis_(height_axis),
      stored_(data.fields()[index]),
      moved_(stored_.type),
      numbers_(pixels_in(moved_)) {
  stored_.is_pixels = height_axis + 2 < moved_.rank();
  is_image_ =
      holds_image(data, index) && (!stored_.is_pixels || moved_.shape.back() <= kMostPixelChannels);
  std::iota(numbers_.begin(), numbers_.end(), kFirstPixel);
}

std::vector<AlignedField> AlignedField::among(const Dataset& data) {
  const Fields& fields = data.fields();
  std::vector<AlignedField> found;
  for (size_t i = 1; i < fields.size() && fields[0].type.rank() > 1; ++i) {
    if (const std::optional<int> axis = aligned_axis(fields[i], fields[0]))
      found.push_back({data, i, *axis});
  }
  return found;
}

TensorType AlignedField::type_in(const Region& size) const {
  TensorType type = stored_.type;
  type.shape[height_axis_] = size.height;
  type.shape[height_axis_ + 1] = size.width;
  return type;
}

void AlignedField::follow(const Setting& transform, const Region& size) {
  moved_ = type_in(size);
  const Setting* fill = transform.find("mask_fill");
  const bool is_filled = fill != nullptr && !fill->is("0") && stored_.role == Field::Role::target;
  // Those two would change its colours too.
  if (is_filled || transform["name"].is("rand_augment") || transform["name"].is("trivial_augment"))
    is_image_ = false;
  if (is_image_ && (moved_.dtype == DType::float32 || moved_.dtype == DType::uint8)) {
    transforms_.push_back(transforms().create(
        transform, transforms_.empty() ? stored_ : transforms_.back()->output()));
  } else if (is_image_ && interpolates(transform)) {
    transform.reject(fmt::format("'{}' is {}; save it as float32, so that it can be interpolated",
                                 stored_.name, to_string(stored_.type)));
  }
  if (!is_filled || full({moved_.dtype, {}}, fill->integer()).values()[0] == fill->real()) return;
  fill->reject(fmt::format("'{}' is {}, which cannot hold it; save that as int64", stored_.name,
                           to_string(stored_.type)));
}

void AlignedField::resample(const std::byte* stored,
                            std::span<const std::optional<RandomStream>> randoms,
                            std::array<std::vector<std::byte>, 2>& buffers, std::byte* out) const {
  for (size_t i = 0; i < transforms_.size(); ++i) {
    buffers[i % 2].resize(transforms_[i]->output().type.bytes());
    std::byte* result = i + 1 == transforms_.size() ? out : buffers[i % 2].data();
    transforms_[i]->apply(stored, result, randoms[i]);
    stored = result;
  }
}

void AlignedField::gather(const std::byte* stored, std::span<const int64_t> numbers,
                          std::byte* out) const {
  const TensorType& type = stored_.type;
  const int64_t planes =
      element_count(Shape(type.shape.begin(), type.shape.begin() + height_axis_));
  const size_t plane_bytes = type.bytes() / planes;
  const size_t pixel_bytes = plane_bytes / pixels_in(type);
  const TensorType pixel{type.dtype, {type.count() / planes / pixels_in(type)}};
  int64_t fill = 0;
  Tensor padding = zeros(pixel).clone();
  for (int64_t plane = 0; plane < planes; ++plane, stored += plane_bytes) {
    for (const int64_t number : numbers) {
      const bool is_padding = number < kFirstPixel;
      if (is_padding && number != fill && stored_.role == Field::Role::target) {
        fill = number;
        padding = full(pixel, fill).clone();
      }
      std::memcpy(out,
                  is_padding ? padding.data() : stored + ((number - kFirstPixel) * pixel_bytes),
                  pixel_bytes);
      out += pixel_bytes;
    }
  }
}

void require_known_layout(const Field& image, const Setting& transform) {
  const Shape& shape = image.type.shape;
  if (image.is_pixels || shape.size() != 3 || shape[0] <= kMostPixelChannels) return;
  if (shape[2] > kMostPixelChannels && 2 * shape[2] > std::min(shape[0], shape[1])) return;
  transform.reject(fmt::format(
      "it would take the last two axes of {} for the height and the width. If the last is the "
      "channels, end the list with to_tensor and channels_last for up to 4 channels of uint8, or "
      "of float32 from 0 to 1; save any other as float32 [C, H, W], and end it with channels_last",
      to_string(image.type)));
}

void require_none_left_behind(const Dataset& data, const Setting& transform) {
  const Field& image = data.fields().front();
  if (image.is_encoded || transform["name"].is("resize")) return;
  const Region size = raster_of(image).region;
  for (size_t i = 1; i < data.fields().size(); ++i) {
    const Field& field = data.fields()[i];
    const Shape& shape = field.type.shape;
    const auto is_scaled = [&](int axis) {
      return std::min(shape[axis], shape[axis + 1]) > kMostPixelChannels &&
             shape[axis] * size.width == shape[axis + 1] * size.height;
    };
    // An embedding may be as long as a mask by chance.
    const bool is_flattened = std::min(size.height, size.width) > kMostPixelChannels &&
                              (shape == Shape{image.type.count()} ||
                               (shape == Shape{size.height * size.width} && !holds_image(data, i)));
    if (aligned_axis(field, image) ||
        !(is_flattened || std::ranges::any_of(height_axes(field, image), is_scaled)))
      continue;
    transform.reject(fmt::format(
        "it moves the {}x{} pixels of '{}', and '{}', which is {}, cannot follow; save both with "
        "that height and width, or remove it",
        size.height, size.width, image.name, field.name, to_string(field.type)));
  }
}

}  // namespace tutti
