#pragma once

// Numbers of any dtype, for constants, `Tensor::item` and the reference kernels.

#include <bit>
#include <concepts>
#include <cstdint>

#include "core/base/dtype.h"

#pragma GCC visibility push(default)
namespace tutti {

/// One number, wide enough to hold an element of any type exactly.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::floating_point T>
  constexpr Scalar(T value) : kind_(Kind::real), bits_(std::bit_cast<uint64_t>(double{value})) {}
  template <std::integral T>
  constexpr Scalar(T value)
      : kind_(std::is_signed_v<T> ? Kind::integer : Kind::natural),
        bits_(static_cast<uint64_t>(value)) {}

  static Scalar load(DType dtype, const void* address);
  /// Floats round to nearest and integers wrap. A float stored as an integer is truncated; NaN
  /// becomes 0, and whatever lies beyond 64 bits becomes the nearest end of that range.
  void store(DType dtype, void* address) const;
  /// The number that `store` and `load` would give.
  Scalar rounded_to(DType dtype) const;

  bool is_real() const { return kind_ == Kind::real; }
  double real() const;
  int64_t integer() const;
  uint64_t natural() const;

  /// Compares representations: a NaN equals itself, and 1 differs from 1.0.
  bool operator==(const Scalar&) const = default;

 private:
  enum class Kind : uint8_t { real, integer, natural };

  Kind kind_ = Kind::integer;
  uint64_t bits_ = 0;
};

}  // namespace tutti
#pragma GCC visibility pop
