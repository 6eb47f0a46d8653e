#pragma once

// Turns a `Framing` of decoded pixels into new ones. Each thread keeps its working memory.

#include <cstddef>

#include "core/base/dtype.h"
#include "io/data/image/framing.h"
#include "io/data/image/image.h"

namespace tutti {

/// A region of an image at 1 / `shrink` of its size, as [planes, height, width, channels].
struct Raster {
  const std::byte* data = nullptr;
  Region region;
  DType dtype = DType::uint8;
  int64_t planes = 1;
  int64_t channels = 1;
  int shrink = 1;

  /// Of an image in this form, of the size that a framing gives.
  size_t bytes(const Framing& framing) const {
    return planes * framing.height() * framing.width() * channels * size_of(dtype);
  }
};

/// What `render` reads of the image at 1 / `shrink` of its size. It is never empty.
Region needed_region(const Framing& framing, int shrink);

/// Writes the framing's height and width in the raster's form. Where it scales, which it does for
/// uint8 and float32, it blends with a triangle filter that widens as it shrinks, as Pillow's
/// bilinear one does, so nothing aliases.
void render(const Raster& image, const Framing& framing, std::byte* out);

/// The same from an image that is still to be decoded, in the type and the channels of `form`.
void render(const Image& image, const Raster& form, const Framing& framing, std::byte* out);

/// Gives each pixel the nearest label of a mask of uint8, uint16 or int64.
void render_labels(const Raster& mask, const Framing& framing, int64_t* out);

}  // namespace tutti
