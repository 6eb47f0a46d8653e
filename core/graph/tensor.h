#pragma once

// The tensor type that all ops take and return, both in eager mode and while tracing. The ops are
// in core/ops/ops.h.

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include <string_view>
#include "core/base/layout.h"
#include "core/base/scalar.h"
#include "core/base/shape.h"
#include "core/graph/backend.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A cheap handle on either data or a value of the graph being traced. Copies and views of data
/// share their memory; ops never change their operands.
class Tensor {
 public:
  Tensor() = default;

  /// Row-major data whose elements are not set.
  static Tensor empty(TensorType type, Backend& backend = cpu_backend());
  /// Data in memory that exists already, which the tensor keeps alive.
  static Tensor wrap(TensorType type, Layout layout, Memory memory,
                     Backend& backend = cpu_backend());
  static Tensor scalar(Scalar value, DType dtype);
  /// A copy of `values`, which are in row-major order.
  template <typename T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    Tensor tensor = sized({dtype_of<T>(), std::move(shape)}, values.size());
    std::copy(values.begin(), values.end(), tensor.elements<T>().begin());
    return tensor;
  }

  bool defined() const { return body_ != nullptr; }
  bool is_traced() const;

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  int64_t count() const { return type().count(); }
  /// A negative axis counts from the end.
  int64_t size(int axis) const;

  // The rest needs data, and throws for a traced value. It runs at once, even during a trace.

  Backend& backend() const;
  const Layout& layout() const;
  const Memory& memory() const;
  /// The address of the first element, on the tensor's device.
  std::byte* data() const;
  bool is_row_major() const;

  /// The elements of a row-major host tensor of type `T`, to read or write.
  template <typename T>
  std::span<T> elements() const {
    std::byte* first = host_data(dtype_of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(first), static_cast<size_t>(count())};
  }
  /// The elements in row-major order, from any device, type and layout.
  std::vector<double> values() const;
  /// The only element.
  Scalar item() const;

  /// A row-major tensor in the back end's memory: this one if it is that already, or a copy.
  Tensor to(Backend& backend) const;
  /// A row-major copy in new memory on the same device.
  Tensor clone() const;
  /// Overwrites this row-major tensor with one of the same type, from any device.
  void copy_from(const Tensor& source) const;

 private:
  friend class Trace;
  struct Body;

  explicit Tensor(std::shared_ptr<const Body> body) : body_(std::move(body)) {}
  static Tensor sized(TensorType type, size_t count);
  const Body& body() const;
  const Body& data_body() const;
  std::byte* host_data(DType dtype) const;

  std::shared_ptr<const Body> body_;
};
using Tensors = std::vector<Tensor>;

TensorTypes types_of(const Tensors& tensors);

/// `axis` as a number from 0 to rank - 1. Throws in the name of `op` if there is no such axis.
int resolve_axis(std::string_view op, int axis, const Shape& shape);

}  // namespace tutti
#pragma GCC visibility pop
