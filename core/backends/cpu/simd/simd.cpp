#include "core/backends/cpu/simd/simd.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/base/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/simd.cpp"
#include <hwy/foreach_target.h>

#include "core/backends/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kMaxLanes = hn::MaxLanes(Tag());

HWY_INLINE Floats load(const float* from) { return hn::LoadU(Tag(), from); }

// Each type's conversions. Loops over them vectorise by themselves, except for float16.
template <typename T>
struct Plain {
  using Stored = T;
  static float upcast(T x) { return static_cast<float>(x); }
  static T downcast(float x) { return static_cast<T>(x); }
};
struct Boolean : Plain<uint8_t> {
  static uint8_t downcast(float x) { return x != 0 ? 1 : 0; }
};
struct Byte : Plain<uint8_t> {
  /// As `Scalar::store`. Floats beyond int32's range are multiples of 256.
  static uint8_t downcast(float x) {
    const auto whole = static_cast<int32_t>(std::abs(x) < 0x1p31F ? x : 0.0F);
    return x >= 0x1p63F ? 255 : static_cast<uint8_t>(whole);
  }
};
struct BFloat16 {
  using Stored = uint16_t;
  static float upcast(uint16_t x) { return from_bfloat16(x); }
  static uint16_t downcast(float x) { return to_bfloat16(x); }
};
struct Float16 {
  using Stored = uint16_t;
  static float upcast(uint16_t x) { return from_float16(x); }
  static uint16_t downcast(float x) { return to_float16(x); }
};

/// Where Highway has to emulate float16, it loses infinities and NaNs.
template <typename Type>
constexpr bool kConvertsInHardware =
    std::is_same_v<Type, Float16> && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
using HalfTag = hn::Rebind<hwy::float16_t, Tag>;

template <typename Type>
void load_as(float* HWY_RESTRICT to, const std::byte* bytes, int64_t stride, int64_t count) {
  const auto* from = reinterpret_cast<const typename Type::Stored*>(bytes);
  if (stride == 0) {
    std::fill_n(to, count, Type::upcast(*from));
  } else if (stride == 1) {
    int64_t i = 0;
    if constexpr (kConvertsInHardware<Type>) {
      for (const auto lanes = static_cast<int64_t>(hn::Lanes(Tag())); i + lanes <= count;
           i += lanes) {
        const auto halves = hn::LoadU(HalfTag(), reinterpret_cast<const hwy::float16_t*>(from + i));
        hn::StoreU(hn::PromoteTo(Tag(), halves), Tag(), to + i);
      }
    }
    for (; i < count; ++i) to[i] = Type::upcast(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = Type::upcast(from[i * stride]);
  }
}

template <typename Type>
void store_as(std::byte* bytes, int64_t stride, const float* HWY_RESTRICT from, int64_t count) {
  auto* to = reinterpret_cast<typename Type::Stored*>(bytes);
  if (stride == 1) {
    int64_t i = 0;
    if constexpr (kConvertsInHardware<Type>) {
      for (const auto lanes = static_cast<int64_t>(hn::Lanes(Tag())); i + lanes <= count;
           i += lanes) {
        hn::StoreU(hn::DemoteTo(HalfTag(), load(from + i)), HalfTag(),
                   reinterpret_cast<hwy::float16_t*>(to + i));
      }
    }
    for (; i < count; ++i) to[i] = Type::downcast(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * stride] = Type::downcast(from[i]);
  }
}

template <typename Type>
void round_as(float* out, const float* a, const float* /*b*/, const float* /*c*/, size_t n) {
  std::array<typename Type::Stored, 8 * kMaxLanes> rounded;
  auto* bytes = reinterpret_cast<std::byte*>(rounded.data());
  for (size_t i = 0; i < n; i += rounded.size()) {
    const auto count = static_cast<int64_t>(std::min(rounded.size(), n - i));
    store_as<Type>(bytes, 1, a + i, count);
    load_as<Type>(out + i, bytes, 1, count);
  }
}

void add_floats(float* sums, const float* a, const float* b, int64_t count) {
  constexpr auto kLanes = static_cast<int64_t>(kMaxLanes);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::StoreU(load(a + i) + load(b + i), Tag(), sums + i);
  for (; i < count; ++i) sums[i] = a[i] + b[i];
}

template <ScalarOp kOp, typename Number>
HWY_INLINE Number join(Number a, Number b) {
  if constexpr (kOp == ScalarOp::add) return a + b;
  if constexpr (kOp == ScalarOp::multiply) return a * b;
  return (kOp == ScalarOp::maximum ? a > b : a < b) || std::isnan(a) ? a : b;
}

/// Reduces `count` vectors that are `stride` floats apart, in two chains to hide the op's latency.
template <ScalarOp kOp>
HWY_INLINE void fold_vectors(float* result, const float* from, int64_t count, int64_t stride) {
  Floats even = load(from);
  if (count > 1) {
    Floats odd = load(from + stride);
    int64_t i = 2;
    for (; i + 1 < count; i += 2) {
      even = compute<kOp>(even, load(from + (i * stride)), even);
      odd = compute<kOp>(odd, load(from + ((i + 1) * stride)), odd);
    }
    if (i < count) even = compute<kOp>(even, load(from + (i * stride)), even);
    even = compute<kOp>(even, odd, odd);
  }
  hn::StoreU(even, Tag(), result);
}

/// Reduces a vector's lanes, by halves.
template <ScalarOp kOp, size_t kCount = kMaxLanes>
HWY_INLINE float fold_lanes(float* lanes) {
  if constexpr (kCount == 1) {
    return lanes[0];
  } else {
    for (size_t i = 0; i < kCount / 2; ++i) lanes[i] = join<kOp>(lanes[i], lanes[i + (kCount / 2)]);
    return fold_lanes<kOp, kCount / 2>(lanes);
  }
}

template <ScalarOp kOp>
void fold_into_rows(double* totals, const float* matrix, int64_t rows, int64_t columns,
                    int64_t pitch) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  const int64_t vectors = columns / lanes;
  for (int64_t row = 0; row < rows; ++row, matrix += pitch) {
    double total = totals[row];
    if (vectors > 0) {
      std::array<float, kMaxLanes> partial;
      fold_vectors<kOp>(partial.data(), matrix, vectors, lanes);
      total = join<kOp, double>(total, fold_lanes<kOp>(partial.data()));
    }
    for (int64_t i = vectors * lanes; i < columns; ++i) total = join<kOp, double>(total, matrix[i]);
    totals[row] = total;
  }
}

template <ScalarOp kOp>
void fold_into_columns(double* totals, const float* matrix, int64_t rows, int64_t columns) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  int64_t column = 0;
  for (; column + lanes <= columns; column += lanes) {
    std::array<float, kMaxLanes> partial;
    fold_vectors<kOp>(partial.data(), matrix + column, rows, columns);
    double* to = totals + column;
#pragma omp simd
    for (size_t i = 0; i < kMaxLanes; ++i) to[i] = join<kOp, double>(to[i], partial[i]);
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      totals[column] = join<kOp, double>(totals[column], matrix[(row * columns) + column]);
    }
  }
}

template <ScalarOp kOp>
constexpr simd::Folds kFolds{fold_into_rows<kOp>, fold_into_columns<kOp>, join<kOp, double>};

}  // namespace

float peak_of_scores(const float* scores, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  Floats peaks = splat(-HUGE_VALF);
  for (int64_t i = 0; i < count; i += lanes) {
    peaks = hn::IfThenElse(hn::FirstN(Tag(), std::min(count - i, lanes)),
                           hn::Max(load(scores + i), peaks), peaks);
  }
  return hn::GetLane(hn::MaxOfLanes(Tag(), peaks));
}

float exponentiate_scores(float* scores, int64_t count, int64_t size, float shift) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  Floats totals = splat(0);
  int64_t i = 0;
  for (; i < count; i += lanes) {
    const Mask is_seen = hn::FirstN(Tag(), std::min(count - i, lanes));
    const Floats powers = hn::IfThenElseZero(is_seen, exp(hn::Sub(load(scores + i), splat(shift))));
    hn::StoreU(powers, Tag(), scores + i);
    totals = hn::Add(totals, powers);
  }
  for (; i < size; i += lanes) hn::StoreU(splat(0), Tag(), scores + i);
  return hn::GetLane(hn::SumOfLanes(Tag(), totals));
}

float dot_of_rows(const float* a, const float* b, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  Floats totals = splat(0);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) totals = hn::MulAdd(load(a + i), load(b + i), totals);
  return std::inner_product(a + i, a + count, b + i, hn::GetLane(hn::SumOfLanes(Tag(), totals)));
}

void scale_row(float* row, int64_t count, float factor) {
  for (int64_t i = 0; i < count; ++i) row[i] *= factor;
}

void differentiate_scores(float* HWY_RESTRICT gradients, const float* probabilities, int64_t count,
                          float expected, float factor) {
  for (int64_t i = 0; i < count; ++i)
    gradients[i] = (gradients[i] - expected) * probabilities[i] * factor;
}

simd::ScoreRows find_score_rows() {
  return {peak_of_scores, exponentiate_scores, dot_of_rows, scale_row, differentiate_scores};
}

simd::AddRows find_add_rows() { return add_floats; }

FloatLoop find_rounding(DType dtype) {
  switch (dtype) {
    case DType::boolean: return round_as<Boolean>;
    case DType::uint8: return round_as<Byte>;
    case DType::float16: return round_as<Float16>;
    default: return round_as<BFloat16>;
  }
}

simd::LoadRow find_load_row(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return load_as<Plain<uint8_t>>;
    case DType::int8: return load_as<Plain<int8_t>>;
    case DType::int16: return load_as<Plain<int16_t>>;
    case DType::int32: return load_as<Plain<int32_t>>;
    case DType::int64: return load_as<Plain<int64_t>>;
    case DType::uint16: return load_as<Plain<uint16_t>>;
    case DType::uint32: return load_as<Plain<uint32_t>>;
    case DType::uint64: return load_as<Plain<uint64_t>>;
    case DType::float16: return load_as<Float16>;
    case DType::bfloat16: return load_as<BFloat16>;
    case DType::float32: return load_as<Plain<float>>;
    case DType::float64: return load_as<Plain<double>>;
  }
  return nullptr;
}

simd::StoreRow find_store_row(DType dtype) {
  switch (dtype) {
    case DType::boolean: return store_as<Boolean>;
    case DType::uint8: return store_as<Byte>;
    case DType::float16: return store_as<Float16>;
    case DType::bfloat16: return store_as<BFloat16>;
    default: return store_as<Plain<float>>;
  }
}

simd::Folds find_folds(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return kFolds<ScalarOp::add>;
    case Reduction::product: return kFolds<ScalarOp::multiply>;
    case Reduction::max: return kFolds<ScalarOp::maximum>;
    case Reduction::min: return kFolds<ScalarOp::minimum>;
  }
  return {};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_add_rows);
HWY_EXPORT(find_rounding);
HWY_EXPORT(find_load_row);
HWY_EXPORT(find_store_row);
HWY_EXPORT(find_folds);
HWY_EXPORT(find_score_rows);

simd::AddRows simd::add_rows() { return HWY_DYNAMIC_DISPATCH(find_add_rows)(); }
FloatLoop simd::rounding(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_rounding)(dtype); }
simd::LoadRow simd::load_row(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_load_row)(dtype); }
simd::StoreRow simd::store_row(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_store_row)(dtype); }
simd::Folds simd::folds(Reduction reduction) { return HWY_DYNAMIC_DISPATCH(find_folds)(reduction); }
simd::ScoreRows simd::score_rows() { return HWY_DYNAMIC_DISPATCH(find_score_rows)(); }

}  // namespace tutti::cpu
#endif
