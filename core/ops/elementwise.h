#pragma once

// Elementwise arithmetic, comparisons, logic and casts, with NumPy's broadcasting.

#include <concepts>
#include <optional>

#include "core/graph/tensor.h"
#include "core/graph/variable.h"

#pragma GCC visibility push(default)
namespace tutti {

/// An operand of an elementwise op. A number takes the type of the tensor beside it.
class TensorOrNumber {
 public:
  TensorOrNumber(Tensor tensor) : tensor_(std::move(tensor)) {}
  TensorOrNumber(const Variable& variable) : tensor_(variable.value()) {}
  template <typename T>
    requires std::integral<T> || std::floating_point<T>
  TensorOrNumber(T number) : number_(number) {}

  const Tensor& tensor() const { return tensor_; }
  const std::optional<Scalar>& number() const { return number_; }

 private:
  Tensor tensor_;
  std::optional<Scalar> number_;
};

/// Converts as `Scalar::store` does.
Tensor cast(const Tensor& x, DType dtype);
/// The same values, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);
Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b);
/// Integers round towards zero, and give 0 for a divisor of 0.
Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b);

// `a += b` points the handle `a` at the result, whose shape must be its own. Other handles, and the
// tensor that `a` was a view of, keep their values. A variable is assigned.

Tensor& operator+=(Tensor& a, const TensorOrNumber& b);
Tensor& operator-=(Tensor& a, const TensorOrNumber& b);
Tensor& operator*=(Tensor& a, const TensorOrNumber& b);
Tensor& operator/=(Tensor& a, const TensorOrNumber& b);
const Variable& operator+=(const Variable& a, const TensorOrNumber& b);
const Variable& operator-=(const Variable& a, const TensorOrNumber& b);
const Variable& operator*=(const Variable& a, const TensorOrNumber& b);
const Variable& operator/=(const Variable& a, const TensorOrNumber& b);

/// The remainder of `a / b`, with the sign of `a`.
Tensor fmod(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor pow(const TensorOrNumber& base, const TensorOrNumber& exponent);
/// A NaN on either side wins.
Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b);
/// The gradient passes wherever x is within the bounds, ends included.
Tensor clamp(const Tensor& x, const TensorOrNumber& low, const TensorOrNumber& high);

Tensor equal(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor not_equal(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b);
Tensor is_finite(const Tensor& x);

Tensor logical_not(const Tensor& x);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const TensorOrNumber& if_true,
             const TensorOrNumber& if_false);

}  // namespace tutti
#pragma GCC visibility pop
