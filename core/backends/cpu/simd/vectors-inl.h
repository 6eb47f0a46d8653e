// Vectors of floats, and how to move the part of one that ends a row.

// Highway includes this file once for each instruction set.
#if defined(TUTTI_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_VECTORS_INL_H
#undef TUTTI_VECTORS_INL_H
#else
#define TUTTI_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;
using IntTag = hn::RebindToSigned<Tag>;

constexpr int64_t kLanes = hn::MaxLanes(Tag());

HWY_INLINE Floats splat(float value) { return hn::Set(Tag(), value); }

/// The other lanes are zeros, and their memory is not touched. `count` is at most `kLanes`.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
#if HWY_TARGET == HWY_AVX2
  return Floats{_mm256_maskload_ps(from, hn::FirstN(IntTag(), count).raw)};
#elif HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> room{};
  std::copy_n(from, count, room.data());
  return hn::LoadU(Tag(), room.data());
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#endif
}

HWY_INLINE void store_first(Floats x, float* to, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, kLanes> room;
  hn::StoreU(x, Tag(), room.data());
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = room[i];
  }
#else
  hn::BlendedStore(x, hn::FirstN(Tag(), count), Tag(), to);
#endif
}

/// For code that is compiled once for whole vectors and once for a row's end.
template <bool kIsPartial>
HWY_INLINE Floats load_some(const float* from, int64_t count) {
  return kIsPartial ? load_first(from, count) : hn::LoadU(Tag(), from);
}

template <bool kIsPartial>
HWY_INLINE void store_some(Floats x, float* to, int64_t count) {
  kIsPartial ? store_first(x, to, count) : hn::StoreU(x, Tag(), to);
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
