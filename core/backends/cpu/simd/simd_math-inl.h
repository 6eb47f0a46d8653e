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

#include "core/base/scalar_op.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;

HWY_INLINE Floats splat(float value) { return hn::Set(Tag(), value); }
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

HWY_INLINE Floats exp(Floats x) {
  constexpr float kOverflow = 88.72283F;
  constexpr float kUnderflow = -104.0F;
  const Floats result = hn::Exp(Tag(), hn::Max(hn::Min(x, splat(kOverflow)), splat(kUnderflow)));
  return keep_nan(x, hn::IfThenElse(hn::Gt(x, splat(kOverflow)), splat(HUGE_VALF), result));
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
  // Formula 7.1.26 of Abramowitz and Stegun is good to 1.5e-7, which near 0 is not good enough
  // relative to the result. There, Taylor's series takes over.
  const Floats size = hn::Abs(x);
  const Floats square = hn::Mul(x, x);
  const Floats t = hn::Div(splat(1), hn::MulAdd(size, splat(0.3275911F), splat(1)));
  const Floats tail =
      polynomial(t, {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0});
  const Floats far = hn::CopySign(hn::NegMulAdd(tail, exp(hn::Neg(square)), splat(1)), x);
  const Floats series =
      polynomial(square, {-1.0F / 1320, 1.0F / 216, -1.0F / 42, 0.1F, -1.0F / 3, 1});
  const Floats near = hn::Mul(hn::Mul(x, splat(static_cast<float>(M_2_SQRTPI))), series);
  return hn::IfThenElse(hn::Lt(size, splat(0.5F)), near, far);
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
