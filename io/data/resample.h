#pragma once

#include <cstdint>

namespace tutti {

/// A rectangle of an image, in pixels.
struct Region {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

/// Scales a region of uint8 [rows, `stride`, channels] to uint8 [height, width, channels] with a
/// triangle filter that widens as it shrinks, as Pillow's bilinear one does, so nothing aliases.
/// Each thread keeps its working memory from one call to the next.
void resample(const uint8_t* image, int64_t stride, int64_t channels, const Region& region,
              uint8_t* out, int64_t height, int64_t width);

}  // namespace tutti
