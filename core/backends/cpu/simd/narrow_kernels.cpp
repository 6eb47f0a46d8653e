#include "core/backends/cpu/simd/narrow_kernels.h"

#include <atomic>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/narrow_kernels.cpp"
#include <hwy/foreach_target.h>

#include "core/backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

// The instructions that Highway's targets lack are written out.

struct ScaledIntegers {
  static constexpr bool kIsScaled = true;
  static constexpr int64_t kMostDepth = 256;
  /// The greatest for which a line's products cannot overflow their sum.
  static constexpr int32_t kLevels = 2896;
  static_assert(kMostDepth * kLevels * kLevels <= INT32_MAX);

  static HWY_INLINE Floats pair(Floats first, Floats second) {
    const auto low = hn::And(hn::NearestInt(first), hn::Set(IntTag(), 0xFFFF));
    return hn::BitCast(Tag(), hn::Or(low, hn::ShiftLeft<16>(hn::NearestInt(second))));
  }
  static HWY_INLINE Floats add(Floats a, Floats b, Floats sum) {
    Floats products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

#if HWY_TARGET == HWY_AVX3
struct VnniIntegers : ScaledIntegers {
  static HWY_INLINE Floats add(Floats a, Floats b, Floats sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

struct BFloats {
  static constexpr bool kIsScaled = false;
  static constexpr int64_t kMostDepth = 512;

  static HWY_INLINE Floats pair(Floats first, Floats second) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(second.raw), "v"(first.raw));
    const auto places =
        hn::Iota(IntTag(), 0) * hn::Set(IntTag(), 0x10001) + hn::Set(IntTag(), kLanes << 16);
    return Floats{_mm512_castsi512_ps(_mm512_permutexvar_epi16(places.raw, halves))};
  }
  static HWY_INLINE Floats add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

/// As integers, magnitudes keep their order, and NaN is the greatest.
HWY_INLINE Floats greater_size(Floats peak, Floats x) {
  return hn::BitCast(Tag(),
                     hn::Max(hn::BitCast(IntTag(), peak), hn::BitCast(IntTag(), hn::Abs(x))));
}

/// It is NaN unless the peak is finite, and large enough to have an inverse.
HWY_INLINE Floats scale_for(Floats peak) {
  const Floats scale = peak * splat(1.0F / ScaledIntegers::kLevels);
  return hn::MulAdd(peak, splat(0), greater_size(splat(0x1p-124F), scale));
}

HWY_INLINE Floats load_up_to(const float* from, int64_t count) {
  return count >= kLanes ? hn::LoadU(Tag(), from) : load_first(from, std::max<int64_t>(count, 0));
}

template <typename Format>
void pack_rows(Matrix from, int64_t lines, int64_t depth, float* to, int64_t stride) {
  for (; lines > 0; --lines, from.data += from.row_stride, to += stride) {
    Floats scale = splat(1);
    if constexpr (Format::kIsScaled) {
      Floats peaks = splat(0);
      for (int64_t k = 0; k < depth; k += kLanes)
        peaks = greater_size(peaks, load_up_to(from.data + k, depth - k));
      scale = scale_for(hn::BitCast(Tag(), hn::MaxOfLanes(IntTag(), hn::BitCast(IntTag(), peaks))));
    }
    const Floats inverse = splat(1) / scale;
    for (int64_t k = 0; k < depth; k += 2 * kLanes) {
      const Floats low = load_up_to(from.data + k, depth - k) * inverse;
      const Floats high = load_up_to(from.data + k + kLanes, depth - k - kLanes) * inverse;
      hn::StoreU(Format::pair(hn::ConcatEven(Tag(), high, low), hn::ConcatOdd(Tag(), high, low)),
                 Tag(), to + (k / 2));
    }
    if constexpr (Format::kIsScaled) to[(depth + 1) / 2] = hn::GetLane(scale);
  }
}

/// Up to `kVectors` vectors of lines.
template <typename Format, int kVectors = kTileVectors>
HWY_INLINE void pack_panel(Matrix from, int64_t lines, int64_t depth, float* to, int64_t width) {
  if constexpr (kVectors > 1) {
    if (lines <= (kVectors - 1) * kLanes)
      return pack_panel<Format, kVectors - 1>(from, lines, depth, to, width);
  }
  const auto load = [&](int64_t k, int j) HWY_ATTR {
    const float* own = from.data + (k * from.row_stride) + (j * kLanes);
    return j + 1 < kVectors ? hn::LoadU(Tag(), own) : load_up_to(own, lines - (j * kLanes));
  };
  std::array<Floats, kVectors> factors;
  factors.fill(splat(Format::kIsScaled ? 0 : 1));
  if constexpr (Format::kIsScaled) {
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) factors[j] = greater_size(factors[j], load(k, j));
    }
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Floats scale = scale_for(factors[j]);
      hn::StoreU(scale, Tag(), to + ((depth + 1) / 2 * width) + (j * kLanes));
      factors[j] = splat(1) / scale;
    }
  }
  for (int64_t k = 0; k < depth; k += 2, to += width) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const Floats second = k + 1 < depth ? load(k + 1, j) * factors[j] : splat(0);
      hn::StoreU(Format::pair(load(k, j) * factors[j], second), Tag(), to + (j * kLanes));
    }
  }
}

template <typename Format>
void pack_columns(Matrix from, int64_t lines, int64_t depth, float* panels, int64_t width) {
  const int64_t words = ((depth + 1) / 2) + (Format::kIsScaled ? 1 : 0);
  const int64_t piece = std::min(width, kWidth);
  for (int64_t line = 0; line < lines; line += piece) {
    pack_panel<Format>(from.from(0, line), std::min(piece, lines - line), depth,
                       panels + (line / width * words * width) + (line % width), width);
  }
}

template <typename Product, typename Format = Product>
NarrowKernels kernels_of(NarrowFormat format) {
  return {format, Format::kMostDepth, multiply_in_place<Product>, pack_rows<Format>,
          pack_columns<Format>};
}

}  // namespace

std::optional<NarrowKernels> find_narrow_kernels([[maybe_unused]] bool prefers_integers) {
#if HWY_TARGET == HWY_AVX3
  // Intel's instruction for bfloat16 is no faster than two for floats.
  if (!prefers_integers && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
    return kernels_of<BFloats>(NarrowFormat::bfloat16);
  // Without VNNI, a product and its sum take both of the ports that floats multiply on.
  if (!__builtin_cpu_supports("avx512vnni")) return std::nullopt;
  return kernels_of<VnniIntegers, ScaledIntegers>(NarrowFormat::scaled_int16);
#else
  return kernels_of<ScaledIntegers>(NarrowFormat::scaled_int16);
#endif
}
#else
std::optional<NarrowKernels> find_narrow_kernels(bool /*prefers_integers*/) { return std::nullopt; }
#endif

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {
namespace {

HWY_EXPORT(find_narrow_kernels);

std::atomic<bool> prefers_integers = false;

}  // namespace

std::optional<NarrowKernels> narrow_kernels() {
  return HWY_DYNAMIC_DISPATCH(find_narrow_kernels)(prefers_integers);
}

void prefer_integers_for_test(bool prefers) { prefers_integers = prefers; }

}  // namespace tutti::cpu
#endif
