#include "io/data/image/render.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace tutti {
namespace {

using Axis = Framing::Axis;

struct Interval {
  int64_t first;
  int64_t size;
};

double reach_of(const Axis& axis, int shrink) { return std::max(std::abs(axis.step) / shrink, 1.0); }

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

/// For each pixel along an axis, the weights of a run of the raster's. Padding has only zeros.
struct Taps {
  void plan(const Axis& axis, int shrink) {
    source = needed(axis, shrink);
    const double reach = reach_of(axis, shrink);
    count = std::min(source.size, static_cast<int64_t>(std::ceil(2 * reach)));
    firsts.resize(axis.size);
    weights.assign(axis.size * count, 0);
    for (int64_t i = 0; i < axis.size; ++i) {
      const double centre = (axis.centre(i) / shrink) - 0.5 - static_cast<double>(source.first);
      firsts[i] = std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre - reach)) + 1, 0,
                                      source.size - count);
      if (!axis.shows(axis.centre(i))) continue;
      float* own = &weights[i * count];
      float total = 0;
      for (int64_t k = 0; k < count; ++k) {
        const double distance = std::abs(static_cast<double>(firsts[i] + k) - centre);
        total += own[k] = static_cast<float>(std::max(0.0, 1 - (distance / reach)));
      }
      for (int64_t k = 0; k < count && total > 0; ++k) own[k] /= total;
    }
  }

  Interval source{};
  int64_t count = 0;
  std::vector<int64_t> firsts;  ///< Within `source`.
  std::vector<float> weights;
};

/// A pixel's channels, and what follows them if it has fewer than four.
using Lanes = float __attribute__((vector_size(4 * sizeof(float))));

template <typename T>
void blend_rows(const T* in, int64_t stride, const float* weights, int64_t taps, int64_t length,
                float* out) {
  // Two rows a pass halve the traffic to `out`.
  for (int64_t k = 0; k < taps; k += 2) {
    const bool has_pair = k + 1 < taps;
    const T* upper = in + (k * stride);
    const T* lower = has_pair ? upper + stride : upper;
    const float a = weights[k];
    const float b = has_pair ? weights[k + 1] : 0;
    if (k == 0) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) out[i] = (a * upper[i]) + (b * lower[i]);
    } else if (a != 0 || b != 0) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) out[i] += (a * upper[i]) + (b * lower[i]);
    }
  }
}

/// Both rows have room for three floats after their end.
void blend_columns(const float* in, const Taps& taps, int64_t channels, auto count, float* out) {
  const float* weights = taps.weights.data();
  for (const int64_t first : taps.firsts) {
    Lanes sum{};
    for (int64_t k = 0; k < count; ++k) {
      Lanes pixel;
      std::memcpy(&pixel, in + ((first + k) * channels), sizeof pixel);
      sum += *weights++ * pixel;
    }
    std::memcpy(out, &sum, sizeof sum);
    out += channels;
  }
}

void blend_columns(const float* in, const Taps& taps, int64_t channels, float* out) {
  switch (taps.count) {
    case 2: return blend_columns(in, taps, channels, std::integral_constant<int64_t, 2>(), out);
    case 3: return blend_columns(in, taps, channels, std::integral_constant<int64_t, 3>(), out);
    case 4: return blend_columns(in, taps, channels, std::integral_constant<int64_t, 4>(), out);
    default: return blend_columns(in, taps, channels, taps.count, out);
  }
}

/// Writes the result as the image is stored, even if the framing is transposed.
template <typename T>
void blend(const Raster& image, const Framing& framing, T* out) {
  thread_local Taps down;
  thread_local Taps across;
  thread_local std::vector<float> wide;
  thread_local std::vector<float> narrow;
  down.plan(framing.down(), image.shrink);
  across.plan(framing.across(), image.shrink);
  const int64_t channels = image.channels;
  const int64_t stride = image.region.width * channels;
  const int64_t length = framing.across().size * channels;
  wide.assign((across.source.size * channels) + 3, 0);
  narrow.resize(length + 3);
  float* const row = narrow.data();
  constexpr float kRounding = std::is_integral_v<T> ? 0.5 : 0;

  const T* corner = reinterpret_cast<const T*>(image.data) +
                    ((down.source.first - image.region.top) * stride) +
                    ((across.source.first - image.region.left) * channels);
  for (int64_t plane = 0; plane < image.planes; ++plane, corner += image.region.height * stride) {
    for (int64_t y = 0; y < framing.down().size; ++y, out += length) {
      blend_rows(corner + (down.firsts[y] * stride), stride, &down.weights[y * down.count],
                 down.count, across.source.size * channels, wide.data());
      blend_columns(wide.data(), across, channels, row);
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) out[i] = static_cast<T>(row[i] + kRounding);
    }
  }
}

void render_scaled(const Raster& image, const Framing& framing, std::byte* out) {
  if (image.dtype == DType::uint8) return blend(image, framing, reinterpret_cast<uint8_t*>(out));
  blend(image, framing, reinterpret_cast<float*>(out));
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

void render_labels(const Raster& mask, const Framing& framing, int64_t* out) {
  const int64_t fill = framing.mask_fill();
  if (mask.dtype == DType::uint8) {
    pick(reinterpret_cast<const uint8_t*>(mask.data), 1, mask.region, framing, fill, out);
  } else {
    pick(reinterpret_cast<const int64_t*>(mask.data), 1, mask.region, framing, fill, out);
  }
}

}  // namespace tutti
