// Vector forms of the scalar ops, with IEEE results. Highway's own functions assume finite operands
// in a limited range, and would hide the NaN that tells a run to skip its step.

// Highway includes this file once for each instruction set.
#if defined(TUTTI_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_SIMD_MATH_INL_H
#undef TUTTI_SIMD_MATH_INL_H
#else
#define TUTTI_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <initializer_list>
#include <numbers>

#include "core/backends/cpu/simd/vectors-inl.h"
#include "core/base/scalar_op.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

HWY_INLINE Mask is_nan(Floats x) { return hn::Not(hn::Eq(x, x)); }
HWY_INLINE Mask is_false(Floats x) { return hn::Eq(x, splat(0)); }
HWY_INLINE Floats as_bool(Mask mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Floats keep_nan(Floats x, Floats result) { return hn::IfThenElse(is_nan(x), x, result); }

HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), is_nan(a)), a, b);
}
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), is_nan(a)), a, b);
}

/// Horner's rule, from the highest coefficient.
HWY_INLINE Floats polynomial(Floats x, std::initializer_list<float> coefficients) {
  Floats total = splat(*coefficients.begin());
#pragma GCC unroll 8
  for (size_t i = 1; i < coefficients.size(); ++i)
    total = hn::MulAdd(total, x, splat(coefficients.begin()[i]));
  return total;
}

/// x 2^n, for a whole n of less than 250 in size.
HWY_INLINE Floats times_power_of_two(Floats x, Floats n) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_scalef_ps(x.raw, n.raw)};
#else
  const auto whole = hn::ConvertTo(IntTag(), n);
  const auto half = hn::ShiftRight<1>(whole);
  const auto bias = hn::Set(IntTag(), 127);
  return x * hn::BitCast(Tag(), hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(Tag(), hn::ShiftLeft<23>(whole - half + bias));
#endif
}

HWY_INLINE Floats exp(Floats x) {
  // With x = n ln 2 + r, it is 2^n times a minimax fit in r. Beyond the bounds that is 0 or
  // infinite.
  const Floats bounded = hn::Max(hn::Min(x, splat(89)), splat(-104));
  const Floats n = hn::Round(bounded * splat(std::numbers::log2e_v<float>));
  const Floats r =
      hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), bounded));
  const Floats power =
      polynomial(r, {1.39012982e-3F, 8.36316494e-3F, 4.16668536e-2F, 0.166665772F, 0.5F, 1, 1});
  return keep_nan(x, times_power_of_two(power, n));
}

HWY_INLINE Floats log(Floats x) {
  const Floats positive = hn::IfThenElse(hn::Lt(x, splat(HUGE_VALF)), hn::Log(Tag(), x), x);
  const Floats otherwise = hn::IfThenElse(is_false(x), splat(-HUGE_VALF), splat(NAN));
  return hn::IfThenElse(hn::Gt(x, splat(0)), positive, otherwise);
}

HWY_INLINE Floats tanh(Floats x) {
  // A minimax fit up to where tanh rounds to 1. In float32 its relative error is under 4e-7.
  const Floats near = hn::Min(hn::Abs(x), splat(9));
  const Floats square = hn::Mul(near, near);
  const Floats over =
      polynomial(square, {1.34198261e-8F, 2.06612658e-5F, 3.49899614e-3F, 0.133839801F, 1});
  const Floats under =
      polynomial(square, {7.80473101e-7F, 3.29103874e-4F, 2.58902069e-2F, 0.46717301F, 1});
  return keep_nan(x, hn::CopySignToAbs(hn::Min(hn::Div(hn::Mul(near, over), under), splat(1)), x));
}

HWY_INLINE Floats sigmoid(Floats x) {
  return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x))));
}

HWY_INLINE Floats erf(Floats x) {
  // The same kind of fit as for tanh, with the same error.
  const Floats near = hn::Min(hn::Abs(x), splat(4));
  const Floats square = hn::Mul(near, near);
  const Floats over = polynomial(square, {1.98676287e-6F, 2.84567177e-4F, 3.88341874e-3F,
                                          5.31019725e-2F, 0.19354686F, 1.12837914F});
  const Floats under = polynomial(
      square, {3.74200405e-5F, 1.18558857e-3F, 1.52074002e-2F, 0.115350733F, 0.504858994F, 1});
  const Floats size = hn::Min(hn::Div(hn::Mul(near, over), under), splat(1));
  return keep_nan(x, hn::CopySignToAbs(hn::IfThenElse(near < splat(4), size, splat(1)), x));
}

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

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
