#include "core/ops/elementwise.h"

#include <fmt/core.h>

#include <cmath>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"

namespace tutti {
namespace {

Tensor map(ScalarOp scalar, Tensors operands) {
  const ScalarOpRow& row = row_of(scalar);
  Shape shape;
  for (const Tensor& operand : operands) shape = broadcast_shapes(row.name, shape, operand.shape());
  for (Tensor& operand : operands) operand = broadcast_to(operand, shape);
  const DType result =
      row.kind == ScalarKind::comparison ? DType::boolean : operands.back().dtype();
  return perform(op::Map{scalar, result}, operands)[0];
}

/// `operand` as a tensor. A number takes the type of `other`, or if that is a number too, float32
/// unless both are whole.
Tensor typed(ScalarOp scalar, const TensorOrNumber& operand, const TensorOrNumber& other) {
  if (!operand.number()) return operand.tensor();
  const Scalar number = *operand.number();
  if (other.number()) {
    const bool is_real = number.is_real() || other.number()->is_real();
    return Tensor::scalar(number, is_real ? DType::float32 : DType::int64);
  }
  const DType dtype = other.tensor().dtype();
  if (!is_floating(dtype) && number.rounded_to(dtype).real() != number.real()) {
    refuse(row_of(scalar).name,
           fmt::format("{} cannot hold {}; cast the tensor", name_of(dtype), number.real()));
  }
  return Tensor::scalar(number, dtype);
}

Tensor binary(ScalarOp scalar, const TensorOrNumber& a, const TensorOrNumber& b) {
  return map(scalar, {typed(scalar, a, b), typed(scalar, b, a)});
}

Tensor& update(ScalarOp scalar, Tensor& a, const TensorOrNumber& b) {
  Tensor result = binary(scalar, a, b);
  if (result.shape() != a.shape()) {
    refuse(row_of(scalar).name, fmt::format("assigning would change the shape on the left: {}, {}",
                                            to_string(a.shape()), to_string(b.tensor().shape())));
  }
  return a = std::move(result);
}

const Variable& update(ScalarOp scalar, const Variable& a, const TensorOrNumber& b) {
  Tensor value = a.value();
  a.assign(update(scalar, value, b));
  return a;
}

}  // namespace

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : perform(op::Map{ScalarOp::cast, dtype}, {x})[0];
}

Tensor stop_gradient(const Tensor& x) {
  return x.is_traced() ? map(ScalarOp::stop_gradient, {x}) : x;
}

Tensor operator-(const Tensor& x) { return map(ScalarOp::negate, {x}); }
Tensor abs(const Tensor& x) { return map(ScalarOp::abs, {x}); }
Tensor sign(const Tensor& x) { return map(ScalarOp::sign, {x}); }
Tensor floor(const Tensor& x) { return map(ScalarOp::floor, {x}); }
Tensor ceil(const Tensor& x) { return map(ScalarOp::ceil, {x}); }
Tensor round(const Tensor& x) { return map(ScalarOp::round, {x}); }
Tensor square(const Tensor& x) { return x * x; }
Tensor sqrt(const Tensor& x) { return map(ScalarOp::sqrt, {x}); }
Tensor rsqrt(const Tensor& x) { return 1 / sqrt(x); }
Tensor exp(const Tensor& x) { return map(ScalarOp::exp, {x}); }
Tensor log(const Tensor& x) { return map(ScalarOp::log, {x}); }
Tensor sin(const Tensor& x) { return map(ScalarOp::sin, {x}); }
Tensor cos(const Tensor& x) { return map(ScalarOp::cos, {x}); }
Tensor tan(const Tensor& x) { return map(ScalarOp::tan, {x}); }
Tensor asin(const Tensor& x) { return map(ScalarOp::asin, {x}); }
Tensor acos(const Tensor& x) { return map(ScalarOp::acos, {x}); }
Tensor atan(const Tensor& x) { return map(ScalarOp::atan, {x}); }
Tensor sinh(const Tensor& x) { return map(ScalarOp::sinh, {x}); }
Tensor cosh(const Tensor& x) { return map(ScalarOp::cosh, {x}); }
Tensor asinh(const Tensor& x) { return map(ScalarOp::asinh, {x}); }
Tensor acosh(const Tensor& x) { return map(ScalarOp::acosh, {x}); }
Tensor atanh(const Tensor& x) { return map(ScalarOp::atanh, {x}); }
Tensor tanh(const Tensor& x) { return map(ScalarOp::tanh, {x}); }
Tensor erf(const Tensor& x) { return map(ScalarOp::erf, {x}); }
Tensor relu(const Tensor& x) { return map(ScalarOp::relu, {x}); }
Tensor sigmoid(const Tensor& x) { return map(ScalarOp::sigmoid, {x}); }
Tensor softplus(const Tensor& x) { return map(ScalarOp::softplus, {x}); }

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::add, a, b);
}
Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::subtract, a, b);
}
Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::multiply, a, b);
}
Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::divide, a, b);
}

Tensor& operator+=(Tensor& a, const TensorOrNumber& b) { return update(ScalarOp::add, a, b); }
Tensor& operator-=(Tensor& a, const TensorOrNumber& b) { return update(ScalarOp::subtract, a, b); }
Tensor& operator*=(Tensor& a, const TensorOrNumber& b) { return update(ScalarOp::multiply, a, b); }
Tensor& operator/=(Tensor& a, const TensorOrNumber& b) { return update(ScalarOp::divide, a, b); }
const Variable& operator+=(const Variable& a, const TensorOrNumber& b) {
  return update(ScalarOp::add, a, b);
}
const Variable& operator-=(const Variable& a, const TensorOrNumber& b) {
  return update(ScalarOp::subtract, a, b);
}
const Variable& operator*=(const Variable& a, const TensorOrNumber& b) {
  return update(ScalarOp::multiply, a, b);
}
const Variable& operator/=(const Variable& a, const TensorOrNumber& b) {
  return update(ScalarOp::divide, a, b);
}

Tensor fmod(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::fmod, a, b);
}
Tensor pow(const TensorOrNumber& base, const TensorOrNumber& exponent) {
  return binary(ScalarOp::pow, base, exponent);
}
Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::maximum, a, b);
}
Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::minimum, a, b);
}
Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high) {
  const Tensor raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

Tensor equal(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::equal, a, b);
}
Tensor not_equal(const TensorOrNumber& a, const TensorOrNumber& b) {
  return logical_not(equal(a, b));
}
Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::less, a, b);
}
Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary(ScalarOp::less_equal, a, b);
}
Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b) { return b < a; }
Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b) { return b <= a; }
Tensor is_finite(const Tensor& x) {
  return is_floating(x.dtype()) ? abs(x) < HUGE_VAL : equal(x, x);
}

Tensor logical_not(const Tensor& x) { return map(ScalarOp::logical_not, {x}); }
Tensor logical_and(const Tensor& a, const Tensor& b) { return map(ScalarOp::logical_and, {a, b}); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return map(ScalarOp::logical_or, {a, b}); }

Tensor where(const Tensor& condition, const TensorOrNumber& if_true,
             const TensorOrNumber& if_false) {
  return map(ScalarOp::where, {condition, typed(ScalarOp::where, if_true, if_false),
                               typed(ScalarOp::where, if_false, if_true)});
}

}  // namespace tutti
