#pragma once

// A tensor that is read a range at a time, so that initialising, loading, saving and exporting need
// no whole copy of it. It may stand for a part of a file, an initialiser, or data in memory.

#include <functional>
#include <map>
#include <string>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Ranges count elements in row-major order. Reading runs at once, even during a trace.
class LazyTensor {
 public:
  /// Writes `count` elements, from `first` on, to host memory.
  using Reader = std::function<void(int64_t first, int64_t count, std::byte* out)>;

  LazyTensor() = default;
  LazyTensor(TensorType type, Reader reader);
  /// Reads the data as it is at that time, from any device.
  LazyTensor(const Tensor& data);
  static LazyTensor zeros(TensorType type);
  /// For a tensor that can be made only whole, which each read does anew.
  static LazyTensor computed(TensorType type, std::function<Tensor()> compute);

  bool defined() const { return reader_ != nullptr; }
  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int rank() const { return type_.rank(); }
  bool is_in_memory() const { return data_.defined(); }
  int64_t count() const { return type_.count(); }

  void read(int64_t first, int64_t count, std::byte* out) const;
  /// A range as a vector on the host.
  Tensor read(int64_t first, int64_t count) const;
  /// All of it, on the host.
  Tensor load() const;
  /// Calls `visit` with consecutive ranges of a few MiB, as vectors on the host.
  void for_each_chunk(const std::function<void(int64_t first, const Tensor&)>& visit) const;
  /// Overwrites as many elements of a row-major tensor on any device, from `offset` on.
  void copy_to(const Tensor& destination, int64_t offset = 0) const;

  LazyTensor cast(DType dtype) const;
  /// As many elements as the shape has, from `first` on. Those past the end are zeros.
  LazyTensor part(int64_t first, Shape shape) const;
  /// A tensor of the same shape, whose ranges `function` makes from this one's.
  LazyTensor map(DType dtype, std::function<Tensor(int64_t first, const Tensor&)> function) const;

 private:
  int64_t chunk_count() const;

  TensorType type_;
  Reader reader_;
  Tensor data_;
  bool is_made_whole_ = false;
};

using LazyTensors = std::map<std::string, LazyTensor>;

}  // namespace tutti
#pragma GCC visibility pop
