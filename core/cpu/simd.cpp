#include "core/cpu/simd.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/simd.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kMaxLanes = hn::MaxLanes(Tag());

HWY_INLINE Floats load(const float* from) { return hn::LoadU(Tag(), from); }

template <ScalarOp kOp>
HWY_INLINE Floats compute(Floats a, Floats b, Floats c) {
  using enum ScalarOp;
  switch (kOp) {
    case negate: return hn::Neg(a);
    case abs: return hn::Abs(a);
    case relu: return hn::IfThenZeroElse(hn::Lt(a, splat(0)), a);
    case floor: return hn::Floor(a);
    case ceil: return hn::Ceil(a);
    case round: return hn::Round(a);
    case sqrt: return hn::Sqrt(a);
    case exp: return HWY_NAMESPACE::exp(a);
    case log: return HWY_NAMESPACE::log(a);
    case tanh: return HWY_NAMESPACE::tanh(a);
    case erf: return HWY_NAMESPACE::erf(a);
    case sigmoid: return HWY_NAMESPACE::sigmoid(a);
    case add: return hn::Add(a, b);
    case subtract: return hn::Sub(a, b);
    case multiply: return hn::Mul(a, b);
    case divide: return hn::Div(a, b);
    case maximum: return HWY_NAMESPACE::maximum(a, b);
    case minimum: return HWY_NAMESPACE::minimum(a, b);
    case equal: return as_bool(hn::Eq(a, b));
    case less: return as_bool(hn::Lt(a, b));
    case less_equal: return as_bool(hn::Le(a, b));
    case logical_not: return as_bool(is_false(a));
    case logical_and: return hn::Mul(a, b);
    case logical_or: return hn::Max(a, b);
    case where: return hn::IfThenElse(is_false(a), c, b);
    default: return a;
  }
}

template <ScalarOp kOp>
void map(float* out, const float* a, const float* b, const float* c, size_t n) {
  const size_t lanes = hn::Lanes(Tag());
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + lanes <= n; i += lanes) {
    hn::StoreU(compute<kOp>(load(a + i), load(b + i), load(c + i)), Tag(), out + i);
  }
  if (i == n) return;
  // The tail takes the same vector path, so that a result never depends on its position.
  std::array<std::array<float, kMaxLanes>, 3> rest{};
  std::copy(a + i, a + n, rest[0].data());
  std::copy(b + i, b + n, rest[1].data());
  std::copy(c + i, c + n, rest[2].data());
  hn::StoreU(compute<kOp>(load(rest[0].data()), load(rest[1].data()), load(rest[2].data())), Tag(),
             rest[0].data());
  std::copy_n(rest[0].data(), n - i, out + i);
}

/// The vector loop of `op` if it is among `kOps`, or else its plain one.
template <ScalarOp... kOps>
FloatLoop choose(ScalarOp op) {
  FloatLoop loop = plain_loop(op);
  ((loop = op == kOps ? map<kOps> : loop), ...);
  return loop;
}

// Each type's conversions. Loops over them vectorise by themselves, except for float16.
template <typename T>
struct Plain {
  using Stored = T;
  static float widen(T x) { return static_cast<float>(x); }
  static T narrow(float x) { return static_cast<T>(x); }
};
struct Boolean : Plain<uint8_t> {
  static uint8_t narrow(float x) { return x != 0 ? 1 : 0; }
};
struct Byte : Plain<uint8_t> {
  /// As `Scalar::store`. Floats beyond int32's range are multiples of 256.
  static uint8_t narrow(float x) {
    const auto whole = static_cast<int32_t>(std::abs(x) < 0x1p31F ? x : 0.0F);
    return x >= 0x1p63F ? 255 : static_cast<uint8_t>(whole);
  }
};
struct BFloat16 {
  using Stored = uint16_t;
  static float widen(uint16_t x) { return from_bfloat16(x); }
  static uint16_t narrow(float x) { return to_bfloat16(x); }
};
struct Float16 {
  using Stored = uint16_t;
  static float widen(uint16_t x) { return from_float16(x); }
  static uint16_t narrow(float x) { return to_float16(x); }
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
    std::fill_n(to, count, Type::widen(*from));
  } else if (stride == 1) {
    int64_t i = 0;
    if constexpr (kConvertsInHardware<Type>) {
      for (const auto lanes = static_cast<int64_t>(hn::Lanes(Tag())); i + lanes <= count;
           i += lanes) {
        const auto halves = hn::LoadU(HalfTag(), reinterpret_cast<const hwy::float16_t*>(from + i));
        hn::StoreU(hn::PromoteTo(Tag(), halves), Tag(), to + i);
      }
    }
    for (; i < count; ++i) to[i] = Type::widen(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = Type::widen(from[i * stride]);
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
    for (; i < count; ++i) to[i] = Type::narrow(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * stride] = Type::narrow(from[i]);
  }
}

template <ScalarOp kOp>
HWY_INLINE double join(double a, double b) {
  if constexpr (kOp == ScalarOp::add) return a + b;
  if constexpr (kOp == ScalarOp::multiply) return a * b;
  return (kOp == ScalarOp::maximum ? a > b : a < b) || std::isnan(a) ? a : b;
}

/// Joins `count` vectors that lie `stride` floats apart, in two chains to hide the op's latency.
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

template <ScalarOp kOp>
void fold_into_rows(double* totals, const float* matrix, int64_t rows, int64_t columns) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  const int64_t vectors = columns / lanes;
  for (int64_t row = 0; row < rows; ++row, matrix += columns) {
    double total = totals[row];
    if (vectors > 0) {
      std::array<float, kMaxLanes> partial;
      fold_vectors<kOp>(partial.data(), matrix, vectors, lanes);
      for (int64_t i = 0; i < lanes; ++i) total = join<kOp>(total, partial[i]);
    }
    for (int64_t i = vectors * lanes; i < columns; ++i) total = join<kOp>(total, matrix[i]);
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
    for (int64_t i = 0; i < lanes; ++i)
      totals[column + i] = join<kOp>(totals[column + i], partial[i]);
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      totals[column] = join<kOp>(totals[column], matrix[(row * columns) + column]);
    }
  }
}

template <ScalarOp kOp>
constexpr simd::Folds kFolds{fold_into_rows<kOp>, fold_into_columns<kOp>};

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

FloatLoop find_map_loop(ScalarOp op) {
  using enum ScalarOp;
  return choose<cast, stop_gradient, negate, abs, relu, floor, ceil, round, sqrt, exp, log, tanh,
                erf, sigmoid, add, subtract, multiply, divide, maximum, minimum, equal, less,
                less_equal, logical_not, logical_and, logical_or, where>(op);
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

HWY_EXPORT(find_map_loop);
HWY_EXPORT(find_load_row);
HWY_EXPORT(find_store_row);
HWY_EXPORT(find_folds);
HWY_EXPORT(find_score_rows);

FloatLoop simd::map_loop(ScalarOp op) { return HWY_DYNAMIC_DISPATCH(find_map_loop)(op); }
simd::LoadRow simd::load_row(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_load_row)(dtype); }
simd::StoreRow simd::store_row(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_store_row)(dtype); }
simd::Folds simd::folds(Reduction reduction) { return HWY_DYNAMIC_DISPATCH(find_folds)(reduction); }
simd::ScoreRows simd::score_rows() { return HWY_DYNAMIC_DISPATCH(find_score_rows)(); }

}  // namespace tutti::cpu
#endif
