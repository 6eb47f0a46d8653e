#pragma once

// Changes to a decoded image's channels, at either depth.

#include "io/data/image/image.h"

namespace tutti {

/// Grey or RGB from the other. Grey is weighed as in ITU-R BT.601, which JPEG and Pillow follow
/// too.
Bitmap with_channels(Bitmap bitmap, int64_t channels);

/// An image as it is seen: over white or, if all that is visible is white itself, over black. One
/// without alpha stays as it is, and one that is transparent all over keeps its colours.
Bitmap over_background(Bitmap bitmap);

/// 0xRRGGBB
constexpr uint32_t packed_colour(uint32_t red, uint32_t green, uint32_t blue) {
  return (red << 16) | (green << 8) | blue;
}
constexpr bool is_grey_colour(uint32_t colour) { return colour == (colour & 0xFF) * 0x010101; }
/// Also if it is empty.
bool is_grey_palette(std::span<const uint32_t> palette);
/// The colours of indices of 8 bits. Throws a `BadSample` for one that the palette lacks.
Bitmap through_palette(const Bitmap& indices, std::span<const uint32_t> palette);
Bitmap without_alpha(Bitmap bitmap);
/// Levels of 16 bits, rounded to 8.
Bitmap in_bytes(Bitmap bitmap);

/// A mask's one channel. Throws a `BadSample` if its labels are in its colours or in its alpha.
Bitmap mask_channel(const Bitmap& stored);

}  // namespace tutti
