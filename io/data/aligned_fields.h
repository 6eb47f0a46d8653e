#pragma once

// Arrays may hold a mask, a depth map or a second image beside the first input. Nothing but their
// shapes says so, and they must move with its pixels.

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "io/data/transforms/transform.h"

namespace tutti {

/// A field with an element for each pixel of the first input, as [planes, H, W, channels]. An image
/// is interpolated as that input is, and a mask takes the nearest pixel's elements.
class AlignedField {
 public:
  /// Those of a dataset's fields that are not masks by their format already.
  static std::vector<AlignedField> among(const Dataset& data);

  size_t index() const { return index_; }
  /// Counted from the end, so it is -2 or -3.
  int height_axis() const { return height_axis_ - moved_.rank(); }
  bool is_resampled() const { return is_image_ && !transforms_.empty(); }
  /// After the transforms that it follows.
  const TensorType& type() const { return moved_; }
  /// Where the first input has that size.
  TensorType type_in(const Region& size) const;
  /// Adds a transform that moves pixels, and gives them that size.
  void follow(const Setting& transform, const Region& size);

  /// If it `is_resampled`. It takes the random numbers of each transform in turn.
  void resample(const std::byte* stored, std::span<const std::optional<RandomStream>> randoms,
                std::array<std::vector<std::byte>, 2>& buffers, std::byte* out) const;
  /// Labels that tell each of its pixels from all others, and from any `mask_fill`.
  std::span<const int64_t> numbered_pixels() const { return numbers_; }
  int64_t moved_pixels() const { return pixels_in(moved_); }
  /// Otherwise. Gives each pixel the elements of the stored one whose number it has.
  void gather(const std::byte* stored, std::span<const int64_t> numbers, std::byte* out) const;

 private:
  AlignedField(const Dataset& data, size_t index, int height_axis);

  int64_t pixels_in(const TensorType& type) const {
    return type.shape[height_axis_] * type.shape[height_axis_ + 1];
  }

  size_t index_;
  int height_axis_;
  Field stored_;
  TensorType moved_;
  bool is_image_;
  std::vector<std::shared_ptr<const Transform>> transforms_;
  std::vector<int64_t> numbers_;
};

/// Rejects a transform that moves pixels if an array that is taken for [C, H, W] looks like [H, W,
/// C].
void require_known_layout(const Field& image, const Setting& transform);
/// Rejects a transform that moves the first input's pixels if another field seems to hold the same
/// scene in another size, or flattened.
void require_none_left_behind(const Dataset& data, const Setting& transform);

}  // namespace tutti
