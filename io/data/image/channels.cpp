#include "io/data/image/channels.h"

#include <algorithm>

#include "core/base/error.h"

namespace tutti {
namespace {

bool has_alpha(const Bitmap& bitmap) { return bitmap.channels % 2 == 0; }
int64_t colour_channels(const Bitmap& bitmap) { return bitmap.channels < 3 ? 1 : 3; }

/// A bitmap of so many channels, each of whose pixels `convert` writes from the same one of
/// another.
Bitmap map_pixels(const Bitmap& from, int64_t channels, const auto& convert) {
  Bitmap to{from.region, channels,
            std::vector<uint8_t>(from.pixels.size() / from.channels * channels), from.bits};
  from.visit([&]<typename Level>(std::span<const Level> levels) {
    auto* out = reinterpret_cast<Level*>(to.pixels.data());
    for (size_t i = 0; i < levels.size(); i += from.channels, out += channels)
      convert(&levels[i], out);
  });
  return to;
}

}  // namespace

Bitmap with_channels(Bitmap bitmap, int64_t channels) {
  if (bitmap.channels == channels) return bitmap;
  if (channels > 1)
    return map_pixels(bitmap, channels,
                      [&](const auto* in, auto* out) { std::fill_n(out, channels, *in); });
  return map_pixels(bitmap, 1, [](const auto* in, auto* out) {
    *out = ((in[0] * 19595U) + (in[1] * 38470U) + (in[2] * 7471U) + 0x8000) >> 16;
  });
}

Bitmap over_background(Bitmap bitmap) {
  if (!has_alpha(bitmap)) return bitmap;
  const int64_t colours = colour_channels(bitmap);
  const uint32_t full = (1U << bitmap.bits) - 1;
  uint32_t most_opaque = 0;
  uint32_t deepest_shade = 0;  // The most that any pixel would darken white.
  bitmap.visit([&](auto levels) {
    for (size_t i = 0; i < levels.size(); i += colours + 1) {
      const uint32_t alpha = levels[i + colours];
      most_opaque = std::max(most_opaque, alpha);
      deepest_shade = std::max(
          deepest_shade, (full - *std::min_element(&levels[i], &levels[i + colours])) * alpha);
    }
  });
  const uint32_t background = deepest_shade <= most_opaque * (full / 8) ? 0 : full;
  return map_pixels(bitmap, colours, [&](const auto* in, auto* out) {
    const uint32_t alpha = most_opaque == 0 ? full : in[colours];
    for (int64_t c = 0; c < colours; ++c)
      out[c] = alpha == full
                   ? in[c]
                   : ((in[c] * alpha) + (background * (full - alpha)) + (full / 2)) / full;
  });
}

bool is_grey_palette(std::span<const uint32_t> palette) {
  return std::ranges::all_of(palette, is_grey_colour);
}

Bitmap through_palette(const Bitmap& indices, std::span<const uint32_t> palette) {
  return map_pixels(indices, 3, [&](const auto* in, auto* out) {
    if (*in >= palette.size())
      throw BadSample("the image is damaged (a pixel's colour is not in its palette)");
    for (int c = 0; c < 3; ++c) out[c] = (palette[*in] >> (16 - (8 * c))) & 0xFF;
  });
}

Bitmap without_alpha(Bitmap bitmap) {
  if (!has_alpha(bitmap)) return bitmap;
  const int64_t colours = colour_channels(bitmap);
  return map_pixels(bitmap, colours,
                    [&](const auto* in, auto* out) { std::copy_n(in, colours, out); });
}

Bitmap in_bytes(Bitmap bitmap) {
  if (bitmap.bits == 8) return bitmap;
  Bitmap bytes{bitmap.region, bitmap.channels, std::vector<uint8_t>(bitmap.level_count())};
  bitmap.visit([&](auto levels) {
    std::ranges::transform(levels, bytes.pixels.begin(),
                           [](uint32_t level) { return (level + 128) / 257; });
  });
  return bytes;
}

Bitmap mask_channel(const Bitmap& stored) {
  if (stored.channels == 1) return stored;
  const int64_t colours = colour_channels(stored);
  // For each label, a bit for having been seen transparent, and one for having been seen visible.
  std::vector<uint8_t> seen(size_t{1} << stored.bits);
  return map_pixels(stored, 1, [&](const auto* in, auto* out) {
    if (colours == 3 && (in[0] != in[1] || in[0] != in[2]))
      throw BadSample(
          "this mask holds colours, and the others labels; save all alike, or list 'mask_colors'");
    if (has_alpha(stored) && (seen[*in] |= in[colours] == 0 ? 1 : 2) == 3)
      throw BadSample("this mask's shape lies in its alpha; save that channel as a grey image");
    *out = *in;
  });
}

}  // namespace tutti
