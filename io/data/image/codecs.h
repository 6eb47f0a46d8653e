#pragma once

// The decoders behind `Image`.

#include "io/data/image/image.h"

namespace tutti {

Image::Header jpeg_header(std::string_view start);
/// At least a region of the image at 1 / `shrink` of its size, for a `shrink` of 1, 2, 4 or 8. It
/// has the channels that are asked for, or else 3.
Bitmap decode_jpeg(std::string_view file, const Region& region, int shrink, int64_t channels,
                   const Decoding& decoding);

Image::Header png_header(std::string_view start);
enum class PngValues : uint8_t {
  colours,       ///< Scaled to 8 bits.
  deep_colours,  ///< Scaled to 8 bits, unless they have 16.
  as_stored,
};
/// The whole image in 1 channel or 3, and then one of alpha if it has any that is not ignored.
Bitmap decode_png(std::string_view file, PngValues values, const Decoding& decoding);

/// What EXIF data, which begins "Exif", says. 1 is upright.
int exif_orientation(std::string_view exif);

}  // namespace tutti
