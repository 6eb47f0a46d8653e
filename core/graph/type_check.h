#pragma once

// The vocabulary in which ops state what they require of their operands' types.

#include <functional>
#include <string>
#include <string_view>
#include "core/base/shape.h"

namespace tutti {

/// The operands of one op. Whatever fails throws an `Error` with the op, the rule and these types.
class TypeCheck {
 public:
  /// `name` is called only for an error.
  TypeCheck(std::function<std::string()> name, const TensorTypes& operands)
      : name_(std::move(name)), operands_(operands) {}

  const TensorTypes& operands() const { return operands_; }
  const TensorType& operator[](size_t operand) const { return operands_[operand]; }
  /// The first operand.
  const TensorType& x() const;
  /// One result, of the first operand's element type.
  TensorTypes like_x(Shape shape) const { return {{x().dtype, std::move(shape)}}; }
  int64_t size(const TensorType& type, int axis) const;
  Shape resized(Shape shape, int axis, int64_t size) const;
  /// The first operand's shape, with size 1 on the given axes.
  Shape reduced(const Axes& axes) const;

  [[noreturn]] void fail(std::string_view rule) const;
  void require(bool holds, std::string_view rule) const {
    if (!holds) fail(rule);
  }
  void require_operands(size_t count) const;
  /// So many operands, all of one float type.
  void require_floats(size_t count) const;
  void require_axis(const TensorType& type, int axis) const;
  void require_same_but_along(const TensorType& a, const TensorType& b, int axis) const;

 private:
  std::function<std::string()> name_;
  const TensorTypes& operands_;
};

}  // namespace tutti
