// The matrices come from evaluating polynomials at 0, a, -a, b, -b and infinity, as in Lavin and
// Gray (2016), "Fast Algorithms for Convolutional Neural Networks". Points on either side of 1
// round several times less than their 1 and 2, and cost no more with fused multiply-add.

#include "core/backends/cpu/convolution/winograd_transforms.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "core/backends/cpu/simd/threads.h"
#include "core/backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

template <size_t N>
using Line = std::array<Floats, N>;

constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kA2 = kA * kA;
constexpr float kB2 = kB * kB;
// One over the product of a point's distances from the other finite ones.
constexpr float kAtZero = 1 / (kA2 * kB2);
constexpr float kAtA = 1 / (2 * kA2 * (kA2 - kB2));
constexpr float kAtB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE Floats times(float factor, Floats x) { return hn::Set(Tag(), factor) * x; }
/// x + factor y
HWY_INLINE Floats plus(Floats x, float factor, Floats y) {
  return hn::MulAdd(hn::Set(Tag(), factor), y, x);
}
HWY_INLINE Floats minus(Floats x, float factor, Floats y) {
  return hn::NegMulAdd(hn::Set(Tag(), factor), y, x);
}

// The matrices, each as its product with a vector.
HWY_INLINE Line<6> b_transposed(Line<6> x) {
  const Floats even_a = minus(x[4], kB2, x[2]);
  const Floats odd_a = minus(x[3], kB2, x[1]);
  const Floats even_b = minus(x[4], kA2, x[2]);
  const Floats odd_b = minus(x[3], kA2, x[1]);
  return {minus(even_a, kA2, minus(x[2], kB2, x[0])),
          plus(even_a, kA, odd_a),
          minus(even_a, kA, odd_a),
          plus(even_b, kB, odd_b),
          minus(even_b, kB, odd_b),
          minus(minus(x[5], kB2, x[3]), kA2, odd_a)};
}
HWY_INLINE Line<6> g(Line<3> w) {
  const Floats even_a = plus(times(kAtA, w[0]), kAtA * kA2, w[2]);
  const Floats even_b = plus(times(kAtB, w[0]), kAtB * kB2, w[2]);
  return {times(kAtZero, w[0]),           plus(even_a, kAtA * kA, w[1]),
          minus(even_a, kAtA * kA, w[1]), plus(even_b, kAtB * kB, w[1]),
          minus(even_b, kAtB * kB, w[1]), w[2]};
}
HWY_INLINE Line<6> a(Line<4> y) {
  const Floats even_a = plus(y[0], kA2, y[2]);
  const Floats odd_a = plus(y[1], kA2, y[3]);
  const Floats even_b = plus(y[0], kB2, y[2]);
  const Floats odd_b = plus(y[1], kB2, y[3]);
  return {y[0],
          plus(even_a, kA, odd_a),
          minus(even_a, kA, odd_a),
          plus(even_b, kB, odd_b),
          minus(even_b, kB, odd_b),
          y[3]};
}
HWY_INLINE Line<4> a_transposed(Line<6> m) {
  const Floats even_a = m[1] + m[2];
  const Floats odd_a = m[1] - m[2];
  const Floats even_b = m[3] + m[4];
  const Floats odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, plus(times(kA, odd_a), kB, odd_b),
          plus(times(kA2, even_a), kB2, even_b),
          plus(plus(m[5], kA * kA2, odd_a), kB * kB2, odd_b)};
}
HWY_INLINE Line<3> g_transposed(Line<6> u) {
  const Floats even_a = u[1] + u[2];
  const Floats even_b = u[3] + u[4];
  return {plus(plus(times(kAtZero, u[0]), kAtA, even_a), kAtB, even_b),
          plus(times(kAtA * kA, u[1] - u[2]), kAtB * kB, u[3] - u[4]),
          plus(plus(u[5], kAtA * kA2, even_a), kAtB * kB2, even_b)};
}

/// M X M^T on one vector of channels, from a square to the points if `kSpreads`, and else the other
/// way.
template <bool kSpreads, bool kIsPartial, size_t kIn, size_t kOut, Line<kOut> (*kMatrix)(Line<kIn>)>
HWY_INLINE void transform_vector(WinogradTransforms::Square square, float* point,
                                 int64_t point_stride, int64_t channel, int64_t count) {
  std::array<Line<kIn>, kOut> half;
#pragma GCC unroll 1
  for (size_t i = 0; i < kIn; ++i) {
    Line<kIn> row;
    for (size_t j = 0; j < kIn; ++j) {
      row[j] = load_some<kIsPartial>(
          kSpreads ? square[(i * kIn) + j] + channel : point + (j * point_stride), count);
    }
    if (!kSpreads) point += kIn * point_stride;
    const Line<kOut> product = kMatrix(row);
    for (size_t j = 0; j < kOut; ++j) half[j][i] = product[j];
  }
#pragma GCC unroll 1
  for (size_t j = 0; j < kOut; ++j) {
    const Line<kOut> product = kMatrix(half[j]);
    for (size_t i = 0; i < kOut; ++i) {
      store_some<kIsPartial && !kSpreads>(
          product[i],
          kSpreads ? point + (i * kOut * point_stride) : square[(i * kOut) + j] + channel, count);
    }
    if (kSpreads) point += point_stride;
  }
}

template <bool kSpreads, size_t kIn, size_t kOut, Line<kOut> (*kMatrix)(Line<kIn>)>
void transform(WinogradTransforms::Square square, WinogradTransforms::Square next, float* points,
               int64_t point_stride, int64_t channels) {
  constexpr size_t kArea = kSpreads ? kIn * kIn : kOut * kOut;
  for (int64_t done = 0; done < channels; done += kLanes) {
    if (next != nullptr && done % kLineFloats == 0) {
#pragma GCC unroll 36
      for (size_t i = 0; i < kArea; ++i) __builtin_prefetch(next[i] + done);
    }
    if (done + kLanes <= channels) {
      transform_vector<kSpreads, false, kIn, kOut, kMatrix>(square, points + done, point_stride,
                                                            done, kLanes);
    } else {
      transform_vector<kSpreads, true, kIn, kOut, kMatrix>(square, points + done, point_stride,
                                                           done, channels - done);
    }
  }
}

}  // namespace

WinogradTransforms find_transforms() {
  return {transform<true, 6, 6, b_transposed>, transform<true, 3, 6, g>, transform<true, 4, 6, a>,
          transform<false, 6, 4, a_transposed>, transform<false, 6, 3, g_transposed>};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_transforms);

WinogradTransforms winograd_transforms() { return HWY_DYNAMIC_DISPATCH(find_transforms)(); }

}  // namespace tutti::cpu
#endif
