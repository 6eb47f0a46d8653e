#pragma once

// The decoders behind `Image`.

#include "io/data/image/image.h"

namespace tutti {

Image::Header jpeg_header(std::string_view start);
/// At least a region of the image at 1 / `shrink` of its size, for a `shrink` of 1, 2, 4 or 8. It
/// has the channels that are asked for, or else 3.
Bitmap decode_jpeg(std::string_view file, const Region& region, int shrink, int64_t channels,
                   const Decoding& decoding);

enum class Levels : uint8_t {
  colours,       ///< Scaled to 8 bits.
  deep_colours,  ///< Scaled to 8 bits, unless they have 16.
  as_stored,     ///< Indices into the palette, if there is one.
};

// These give the whole image in 1 channel or 3, and then one of alpha if it has any that is not
// ignored.

Image::Header png_header(std::string_view start);
Bitmap decode_png(std::string_view file, Levels levels, const Decoding& decoding);
Image::Header webp_header(std::string_view start);
Bitmap decode_webp(std::string_view file, Levels levels, const Decoding& decoding);
Image::Header tiff_header(std::string_view start);
Bitmap decode_tiff(std::string_view file, Levels levels, const Decoding& decoding);
Image::Header bmp_header(std::string_view start);
Bitmap decode_bmp(std::string_view file, Levels levels, const Decoding& decoding);

/// What EXIF data, which begins "Exif", says. 1 is upright.
int exif_orientation(std::string_view exif);

}  // namespace tutti
