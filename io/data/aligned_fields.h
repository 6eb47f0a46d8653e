#pragma once

// Arrays may hold a mask, a depth map or a second image beside the first input. Nothing but their
// shapes says so, and they must move with its pixels.

#include <cstddef>
#include <span>
#include <vector>

#include "io/data/dataset/dataset.h"

namespace tutti {

/// A field with an element for each pixel of the first input, as [planes, H, W, channels].
class AlignedField {
 public:
  /// Those among a dataset's fields that are not masks already. Rejects the transform that moves
  /// pixels if a target seems to be an image of another size.
  static std::vector<AlignedField> among(const Fields& fields, const Setting& transform);

  size_t index() const { return index_; }
  void resize(Shape& shape, const Region& size) const;
  int64_t pixels_in(const TensorType& type) const {
    return type.shape[height_axis_] * type.shape[height_axis_ + 1];
  }

  /// A mask's labels that tell each pixel from all others, and from any `mask_fill`.
  static std::vector<int64_t> numbered_pixels(const Region& size);
  /// Gives each pixel of `out` the elements of the stored one whose number it has.
  void gather(const std::byte* stored, std::span<const int64_t> numbers, std::byte* out) const;

 private:
  AlignedField(size_t index, const TensorType& type, int height_axis);

  size_t index_;
  TensorType type_;
  int height_axis_;
};

}  // namespace tutti
