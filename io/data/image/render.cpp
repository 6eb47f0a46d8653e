#include "io/data/image/render.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/base/cubic.h"
#include "io/data/image/blend.h"

namespace tutti {
namespace {

using Axis = Framing::Axis;

struct Interval {
  int64_t first;
  int64_t size;
};

/// How far from a pixel's centre its filter reaches, in the source's pixels.
double reach_of(const Axis& axis, int shrink) {
  return std::max(std::abs(axis.step) / shrink, 1.0) * (axis.filter == Filter::bicubic ? 2 : 1);
}

/// A source's weight, given its distance as a fraction of the reach.
double weight_of(Filter filter, double fraction) {
  if (fraction >= 1) return 0;
  if (filter == Filter::bilinear) return 1 - fraction;
  constexpr double kSharpness = -0.5;
  return fraction < 0.5 ? near_cubic(2 * fraction, kSharpness)
                        : far_cubic(2 * fraction, kSharpness);
}

Interval needed(const Axis& axis, int shrink) {
  // An edge that is whole but for rounding must not take in one more pixel.
  constexpr double kSlack = 1e-6;
  const auto [least, most] = std::minmax({axis.centre(0), axis.centre(axis.size - 1)});
  const double reach = reach_of(axis, shrink) - 0.5;
  const double low = std::max((least / shrink) - reach, axis.blended.low / shrink);
  const double high = std::min((most / shrink) + reach, axis.blended.high / shrink);
  const auto first = static_cast<int64_t>(std::floor(low + kSlack));
  const auto end = static_cast<int64_t>(std::ceil(high - kSlack));
  return end > first ? Interval{first, end - first} : Interval{0, 1};
}

/// For each pixel along an axis, how many elements into the raster its source lies, or -1.
void find_nearest(const Axis& axis, Interval held, int64_t stride, std::vector<int64_t>& offsets) {
  offsets.resize(axis.size);
  for (int64_t i = 0; i < axis.size; ++i) {
    const double centre = axis.centre(i);
    const int64_t place = static_cast<int64_t>(centre) - held.first;
    offsets[i] = axis.shows(centre) ? std::clamp<int64_t>(place, 0, held.size - 1) * stride : -1;
  }
}

template <typename From, typename To>
void pick(const From* in, int64_t planes, const Region& held, const Framing& framing, To fill,
          To* out) {
  thread_local std::vector<int64_t> down;
  thread_local std::vector<int64_t> across;
  find_nearest(framing.down(), {held.top, held.height}, held.width, down);
  find_nearest(framing.across(), {held.left, held.width}, 1, across);
  const std::vector<int64_t>& rows = framing.is_transposed() ? across : down;
  const int64_t* columns = (framing.is_transposed() ? down : across).data();
  const int64_t width = framing.width();
  for (int64_t plane = 0; plane < planes; ++plane, in += held.height * held.width) {
    for (const int64_t row : rows) {
      for (int64_t x = 0; x < width; ++x)
        *out++ = (row | columns[x]) < 0 ? fill : static_cast<To>(in[row + columns[x]]);
    }
  }
}

/// With a size that is known, a pixel is copied by an instruction or two instead of a call.
template <size_t kBytes>
void pick_pixels(const Raster& image, const Framing& framing, std::byte* out) {
  using Pixel = std::array<std::byte, kBytes>;
  pick(reinterpret_cast<const Pixel*>(image.data), image.planes, image.region, framing, Pixel{},
       reinterpret_cast<Pixel*>(out));
}

/// Returns the place of the first source.
int64_t plan_taps(const Axis& axis, int shrink, Taps& taps) {
  const Interval source = needed(axis, shrink);
  const double reach = reach_of(axis, shrink);
  const int64_t count = std::min(source.size, static_cast<int64_t>(std::ceil(2 * reach)));
  taps.sources = source.size;
  taps.count = count;
  taps.firsts.resize(axis.size);
  taps.weights.assign(axis.size * count, 0);
  for (int64_t i = 0; i < axis.size; ++i) {
    const double centre = (axis.centre(i) / shrink) - 0.5 - static_cast<double>(source.first);
    const int64_t first = taps.firsts[i] = std::clamp<int64_t>(
        static_cast<int64_t>(std::floor(centre - reach)) + 1, 0, source.size - count);
    if (!axis.shows(axis.centre(i))) continue;
    float* own = &taps.weights[i * count];
    float total = 0;
    for (int64_t k = 0; k < count; ++k) {
      const double distance = std::abs(static_cast<double>(first + k) - centre);
      total += own[k] = static_cast<float>(weight_of(axis.filter, distance / reach));
    }
    for (int64_t k = 0; k < count && total > 0; ++k) own[k] /= total;
  }
  return source.first;
}

/// Writes the result as the image is stored, even if the framing is transposed.
void render_scaled(const Raster& image, const Framing& framing, std::byte* out) {
  thread_local Taps down;
  thread_local Taps across;
  const Region& held = image.region;
  const int64_t top = plan_taps(framing.down(), image.shrink, down) - held.top;
  const int64_t left = plan_taps(framing.across(), image.shrink, across) - held.left;
  const size_t pixel_bytes = image.channels * size_of(image.dtype);
  for (int64_t plane = 0; plane < image.planes; ++plane) {
    const int64_t corner = (((plane * held.height) + top) * held.width) + left;
    blend(image.data + (corner * pixel_bytes), image.dtype, held.width * image.channels,
          image.channels, down, across,
          out + (plane * framing.height() * framing.width() * pixel_bytes));
  }
}

}  // namespace

Region needed_region(const Framing& framing, int shrink) {
  const Interval rows = needed(framing.down(), shrink);
  const Interval columns = needed(framing.across(), shrink);
  return {rows.first, columns.first, rows.size, columns.size};
}

void render(const Raster& image, const Framing& framing, std::byte* out) {
  const size_t pixel_bytes = image.channels * size_of(image.dtype);
  if (!framing.is_scaled()) {
    switch (pixel_bytes) {
      case 1: return pick_pixels<1>(image, framing, out);
      case 2: return pick_pixels<2>(image, framing, out);
      case 3: return pick_pixels<3>(image, framing, out);
      case 4: return pick_pixels<4>(image, framing, out);
      case 12: return pick_pixels<12>(image, framing, out);
      case 16: return pick_pixels<16>(image, framing, out);
      default: return pick_pixels<8>(image, framing, out);
    }
  }
  if (!framing.is_transposed()) return render_scaled(image, framing, out);

  thread_local std::vector<std::byte> lying;
  lying.resize(image.planes * framing.height() * framing.width() * pixel_bytes);
  render_scaled(image, framing, lying.data());
  Framing turn(framing.width(), framing.height());
  turn.transpose();
  const Region all{0, 0, framing.width(), framing.height()};
  render({lying.data(), all, image.dtype, image.planes, image.channels}, turn, out);
}

void render(const Image& image, const Raster& form, const Framing& framing, std::byte* out) {
  if (form.dtype == DType::uint8)
    return image.render(framing, form.channels, reinterpret_cast<uint8_t*>(out));
  image.render(framing, form.channels, reinterpret_cast<float*>(out));
}

void render_labels(const Raster& mask, const Framing& framing, int64_t* out) {
  const int64_t fill = framing.mask_fill();
  if (mask.dtype == DType::uint8) {
    pick(reinterpret_cast<const uint8_t*>(mask.data), 1, mask.region, framing, fill, out);
  } else if (mask.dtype == DType::uint16) {
    pick(reinterpret_cast<const uint16_t*>(mask.data), 1, mask.region, framing, fill, out);
  } else {
    pick(reinterpret_cast<const int64_t*>(mask.data), 1, mask.region, framing, fill, out);
  }
}

}  // namespace tutti
