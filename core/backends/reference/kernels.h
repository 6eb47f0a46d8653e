#pragma once

// One plain loop for each primitive. Floats are computed in double and rounded once.

#include "core/graph/op.h"

namespace tutti::reference {

// These take any layouts.
Kernel bind(const op::Iota& iota, const Call& call);
Kernel bind(const op::RandomBits& bits, const Call& call);
Kernel bind(const op::Map& map, const Call& call);
Kernel bind(const op::Gather& gather, const Call& call);
Kernel bind(const op::Scatter& scatter, const Call& call);
Kernel bind(const op::Reduce& reduce, const Call& call);
Kernel bind(const op::ArgReduce& reduce, const Call& call);
Kernel bind(const op::CumulativeSum& sum, const Call& call);
Kernel bind(const op::ArgSort& sort, const Call& call);
Kernel bind(const op::Largest& largest, const Call& call);
Kernel bind(const op::MatMul& matmul, const Call& call);
/// A scatter whose result already holds a copy of its first operand.
Kernel bind_updates(const op::Scatter& scatter, const Call& call);

/// The axis of its first operand that a gather's or a scatter's index points into.
class IndexedAxis {
 public:
  IndexedAxis(const Call& call, int axis);

  /// The position of an index, where a negative one counts from the end. Throws if it is outside.
  int64_t operator[](int64_t index) const {
    if (index < -size_ || index >= size_) refuse_index(index);
    return index < 0 ? index + size_ : index;
  }

 private:
  [[noreturn]] void refuse_index(int64_t index) const;

  int64_t size_;
  std::string op_;
  std::string path_;
  TensorType type_;
};

// These take row-major operands.
Kernel bind(const op::Conv& conv, const Call& call);
Kernel bind(const op::ConvInputGrad& grad, const Call& call);
Kernel bind(const op::ConvWeightGrad& grad, const Call& call);
Kernel bind(const op::Pool& pool, const Call& call);
Kernel bind(const op::PoolGrad& grad, const Call& call);

/// An operand's elements, by their offsets from the first.
class Elements {
 public:
  Elements(const Operand& operand, std::byte* first)
      : dtype_(operand.type.dtype), size_(static_cast<int64_t>(size_of(dtype_))), first_(first) {}

  Scalar operator[](int64_t offset) const {
    return Scalar::load(dtype_, first_ + (offset * size_));
  }
  void set(int64_t offset, Scalar value) const { value.store(dtype_, first_ + (offset * size_)); }

 private:
  DType dtype_;
  int64_t size_;
  std::byte* first_;
};

inline Elements input(const Call& call, const Launch& launch, size_t i) {
  return {call.inputs[i], launch.inputs[i]};
}
inline Elements output(const Call& call, const Launch& launch, size_t i = 0) {
  return {call.outputs[i], launch.outputs[i]};
}

}  // namespace tutti::reference
