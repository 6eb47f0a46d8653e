#include "core/graph/lazy_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

constexpr int64_t kChunkElements = int64_t{1} << 20;

size_t bytes_of(int64_t count, DType dtype) { return static_cast<size_t>(count) * size_of(dtype); }

void copy_now(Backend& backend, std::byte* to, const std::byte* from, size_t bytes) {
  backend.stream().copy(to, from, bytes);
  backend.stream().synchronize();
}

}  // namespace

LazyTensor::LazyTensor(TensorType type, Reader reader)
    : type_(std::move(type)), reader_(std::move(reader)) {}

LazyTensor::LazyTensor(const Tensor& data) : type_(data.type()), data_(data.to(data.backend())) {
  reader_ = [dense = data_](int64_t first, int64_t count, std::byte* out) {
    copy_now(dense.backend(), out, dense.data() + bytes_of(first, dense.dtype()),
             bytes_of(count, dense.dtype()));
  };
}

LazyTensor LazyTensor::zeros(TensorType type) {
  const DType dtype = type.dtype;
  return {std::move(type), [dtype](int64_t /*first*/, int64_t count, std::byte* out) {
            std::memset(out, 0, bytes_of(count, dtype));
          }};
}

LazyTensor LazyTensor::computed(TensorType type, std::function<Tensor()> compute) {
  LazyTensor result(std::move(type),
                    [make = std::move(compute)](int64_t first, int64_t count, std::byte* out) {
                      LazyTensor(make()).read(first, count, out);
                    });
  result.is_made_whole_ = true;
  return result;
}

int64_t LazyTensor::chunk_count() const { return is_made_whole_ ? count() : kChunkElements; }

void LazyTensor::read(int64_t first, int64_t count, std::byte* out) const {
  if (first < 0 || count < 0 || first + count > this->count())
    throw Error(fmt::format("{} has no {} elements from {} on", to_string(type_), count, first));
  const Untraced now;
  const int64_t most = chunk_count();
  for (int64_t done = 0; done < count; done += most)
    reader_(first + done, std::min(most, count - done), out + bytes_of(done, dtype()));
}

Tensor LazyTensor::read(int64_t first, int64_t count) const {
  Tensor range = Tensor::empty({dtype(), {count}});
  read(first, count, range.data());
  return range;
}

Tensor LazyTensor::load() const {
  if (data_.defined()) return data_.to(cpu_backend());
  Tensor whole = Tensor::empty(type_);
  read(0, count(), whole.data());
  return whole;
}

void LazyTensor::for_each_chunk(const std::function<void(int64_t, const Tensor&)>& visit) const {
  const int64_t most = chunk_count();
  for (int64_t first = 0; first < count(); first += most)
    visit(first, read(first, std::min(most, count() - first)));
}

void LazyTensor::copy_to(const Tensor& destination, int64_t offset) const {
  if (destination.dtype() != dtype() || !destination.is_row_major() || offset < 0 ||
      offset + count() > destination.count()) {
    throw Error(fmt::format("cannot copy {} into {} at {}", to_string(type_),
                            to_string(destination.type()), offset));
  }
  std::byte* start = destination.data() + bytes_of(offset, dtype());
  if (destination.backend().is_host()) return read(0, count(), start);
  for_each_chunk([&](int64_t first, const Tensor& chunk) {
    copy_now(destination.backend(), start + bytes_of(first, dtype()), chunk.data(),
             chunk.type().bytes());
  });
}

LazyTensor LazyTensor::cast(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  return map(dtype, [dtype](int64_t /*first*/, const Tensor& range) {
    return perform(op::Map{ScalarOp::cast, dtype}, {range})[0];
  });
}

LazyTensor LazyTensor::part(int64_t first, Shape shape) const {
  LazyTensor result({dtype(), std::move(shape)},
                    [whole = *this, first](int64_t own_first, int64_t count, std::byte* out) {
                      const int64_t from = std::min(first + own_first, whole.count());
                      const int64_t real = std::min(count, whole.count() - from);
                      whole.read(from, real, out);
                      std::memset(out + bytes_of(real, whole.dtype()), 0,
                                  bytes_of(count - real, whole.dtype()));
                    });
  result.is_made_whole_ = is_made_whole_;
  return result;
}

LazyTensor LazyTensor::map(DType dtype,
                           std::function<Tensor(int64_t, const Tensor&)> function) const {
  LazyTensor result({dtype, shape()}, [source = *this, apply = std::move(function)](
                                          int64_t first, int64_t count, std::byte* out) {
    LazyTensor(apply(first, source.read(first, count))).read(0, count, out);
  });
  result.is_made_whole_ = is_made_whole_;
  return result;
}

}  // namespace tutti
