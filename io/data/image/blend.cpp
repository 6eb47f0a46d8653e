// Rows are blended first, which vectorises along them. Each blended row is then resampled
// horizontally, with a pixel's channels in one vector.

#include "io/data/image/blend.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "io/data/image/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_floats(Tag tag, const float* in) {
  return hn::LoadU(tag, in);
}
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_floats(Tag tag, const uint8_t* in) {
  const auto levels = hn::LoadU(hn::Rebind<uint8_t, Tag>(), in);
  return hn::ConvertTo(tag, hn::PromoteTo(hn::Rebind<int32_t, Tag>(), levels));
}

// A `Count` is a number, or a constant that unrolls its loop.

template <class Tag, typename T, typename Count>
HWY_INLINE int64_t blend_rows(Tag tag, const T* HWY_RESTRICT in, int64_t stride,
                              const float* HWY_RESTRICT weights, Count count, int64_t first,
                              int64_t length, float* HWY_RESTRICT out) {
  const int64_t taps = count;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (; first + lanes <= length; first += lanes) {
    auto sum = hn::Zero(tag);
#pragma GCC unroll 4
    for (int64_t k = 0; k < taps; ++k)
      sum = hn::MulAdd(hn::Set(tag, weights[k]), load_floats(tag, in + (k * stride) + first), sum);
    hn::StoreU(sum, tag, out + first);
  }
  return first;
}

/// Both rows have room for three floats after their end.
template <typename Count>
HWY_INLINE void blend_columns(const float* HWY_RESTRICT in, const Taps& taps, Count count,
                              int64_t channels, float* HWY_RESTRICT out) {
  const hn::CappedTag<float, 4> tag;
  const int64_t run = count;
  const float* weights = taps.weights.data();
  for (const int64_t first : taps.firsts) {
    for (size_t lane = 0; lane < 4; lane += hn::Lanes(tag)) {
      auto sum = hn::Zero(tag);
#pragma GCC unroll 4
      for (int64_t k = 0; k < run; ++k) {
        const auto pixel = hn::LoadU(tag, in + ((first + k) * channels) + lane);
        sum = hn::MulAdd(hn::Set(tag, weights[k]), pixel, sum);
      }
      hn::StoreU(sum, tag, out + lane);
    }
    weights += count;
    out += channels;
  }
}

/// A filter with negative weights overshoots at edges.
template <typename T>
HWY_INLINE T as_level(float value) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(std::min(std::max(value + 0.5F, 0.0F), 255.0F));
  return static_cast<T>(value);
}

template <typename T, typename Down, typename Across>
void blend_plane(const T* in, int64_t stride, int64_t channels, const Taps& down, Down rows,
                 const Taps& across, Across columns, T* out) {
  const int64_t wide_length = across.sources * channels;
  const int64_t length = std::ssize(across.firsts) * channels;
  std::vector<float> memory(wide_length + length + 6);
  float* const wide = memory.data();
  float* const narrow = wide + wide_length + 3;
  const float* weights = down.weights.data();
  for (const int64_t first : down.firsts) {
    const T* top = in + (first * stride);
    const int64_t done =
        blend_rows(hn::ScalableTag<float>(), top, stride, weights, rows, 0, wide_length, wide);
    blend_rows(hn::CappedTag<float, 1>(), top, stride, weights, rows, done, wide_length, wide);
    blend_columns(wide, across, columns, channels, narrow);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) out[i] = as_level<T>(narrow[i]);
    weights += rows;
    out += length;
  }
}

template <int64_t kCount>
using Fixed = std::integral_constant<int64_t, kCount>;

template <typename Down>
void blend_levels(const uint8_t* in, int64_t stride, int64_t channels, const Taps& down, Down rows,
                  const Taps& across, uint8_t* out) {
  switch (across.count) {
    case 2: return blend_plane(in, stride, channels, down, rows, across, Fixed<2>(), out);
    case 3: return blend_plane(in, stride, channels, down, rows, across, Fixed<3>(), out);
    case 4: return blend_plane(in, stride, channels, down, rows, across, Fixed<4>(), out);
    default: return blend_plane(in, stride, channels, down, rows, across, across.count, out);
  }
}

}  // namespace

void blend_any(const std::byte* in, DType dtype, int64_t stride, int64_t channels, const Taps& down,
               const Taps& across, std::byte* out) {
  if (dtype == DType::float32) {
    return blend_plane(reinterpret_cast<const float*>(in), stride, channels, down, down.count,
                       across, across.count, reinterpret_cast<float*>(out));
  }
  const auto* from = reinterpret_cast<const uint8_t*>(in);
  auto* to = reinterpret_cast<uint8_t*>(out);
  switch (down.count) {
    case 2: return blend_levels(from, stride, channels, down, Fixed<2>(), across, to);
    case 3: return blend_levels(from, stride, channels, down, Fixed<3>(), across, to);
    default: return blend_levels(from, stride, channels, down, down.count, across, to);
  }
}

}  // namespace tutti::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti {

HWY_EXPORT(blend_any);

void blend(const std::byte* in, DType dtype, int64_t stride, int64_t channels, const Taps& down,
           const Taps& across, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(blend_any)(in, dtype, stride, channels, down, across, out);
}

}  // namespace tutti
#endif
