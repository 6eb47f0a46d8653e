#include "core/graph/tensor.h"

#include <fmt/core.h>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/tensor_body.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

bool share_memory(const Backend& a, const Backend& b) {
  return &a == &b || (a.is_host() && b.is_host());
}

}  // namespace

Tensor Tensor::empty(TensorType type, Backend& backend) {
  Memory memory = backend.allocate(type.bytes());
  Layout layout = row_major(type.shape);
  return wrap(std::move(type), std::move(layout), std::move(memory), backend);
}

Tensor Tensor::wrap(TensorType type, Layout layout, Memory memory, Backend& backend) {
  if (element_count(type.shape) > 0 && memory == nullptr)
    throw Error(fmt::format("{} cannot be stored at a null pointer", to_string(type)));
  if (layout.strides.size() != type.shape.size()) {
    throw Error(
        fmt::format("{} cannot have the strides {}", to_string(type), to_string(layout.strides)));
  }
  return Tensor(std::make_shared<Body>(
      Body{std::move(type), std::move(layout), std::move(memory), &backend}));
}

Tensor Tensor::scalar(Scalar value, DType dtype) {
  Tensor tensor = empty({dtype, {}});
  value.store(dtype, tensor.data());
  return tensor;
}

Tensor Tensor::sized(TensorType type, size_t count) {
  if (static_cast<size_t>(type.count()) != count) {
    throw Error(fmt::format("{} values do not fill {}", count, to_string(type)));
  }
  return empty(std::move(type));
}

const Tensor::Body& Tensor::body() const {
  if (!body_) throw Error("an undefined tensor was used");
  return *body_;
}

const Tensor::Body& Tensor::data_body() const {
  if (is_traced()) {
    throw Error(fmt::format("a traced {} has no data to read; return it from the traced function",
                            to_string(type())));
  }
  return *body_;
}

bool Tensor::is_traced() const { return body().backend == nullptr; }
const TensorType& Tensor::type() const { return body().type; }
int64_t Tensor::size(int axis) const { return shape()[resolve_axis("size", axis, shape())]; }
Backend& Tensor::backend() const { return *data_body().backend; }
const Layout& Tensor::layout() const { return data_body().layout; }
const Memory& Tensor::memory() const { return data_body().memory; }
bool Tensor::is_row_major() const { return tutti::is_row_major(shape(), layout().strides); }

std::byte* Tensor::data() const {
  return memory().get() + (layout().offset * static_cast<int64_t>(size_of(dtype())));
}

std::byte* Tensor::host_data(DType dtype) const {
  if (dtype != this->dtype()) {
    throw Error(fmt::format("the elements of {} are not {}", to_string(type()), name_of(dtype)));
  }
  if (!backend().is_host() || !is_row_major()) {
    throw Error(
        fmt::format("the elements of {} are not in row-major order on the host; "
                    "take those of x.to(cpu_backend())",
                    to_string(type())));
  }
  return data();
}

std::vector<double> Tensor::values() const {
  const Tensor host = to(cpu_backend());
  std::vector<double> values(count());
  const std::byte* element = host.data();
  for (double& value : values) {
    value = Scalar::load(dtype(), element).real();
    element += size_of(dtype());
  }
  return values;
}

Scalar Tensor::item() const {
  if (count() != 1) throw Error(fmt::format("{} is not a single number", to_string(type())));
  return Scalar::load(dtype(), to(cpu_backend()).data());
}

Tensor Tensor::to(Backend& backend) const {
  if (share_memory(this->backend(), backend)) return is_row_major() ? *this : clone();
  Tensor moved = empty(type(), backend);
  moved.copy_from(*this);
  return moved;
}

Tensor Tensor::clone() const {
  if (!is_row_major()) {
    const Untraced now;
    return perform(op::Map{ScalarOp::cast, dtype()}, {*this})[0];
  }
  Tensor copy = empty(type(), backend());
  copy.copy_from(*this);
  return copy;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.type() != type()) {
    throw Error(fmt::format("cannot copy {} into {}", to_string(source.type()), to_string(type())));
  }
  if (!is_row_major()) throw Error("cannot copy into a view that is not in row-major order");
  const Tensor dense = source.to(source.backend());
  Stream& stream = (backend().is_host() ? dense.backend() : backend()).stream();
  stream.copy(data(), dense.data(), type().bytes());
  stream.synchronize();
}

TensorTypes types_of(const Tensors& tensors) {
  TensorTypes types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

int resolve_axis(std::string_view op, int axis, const Shape& shape) {
  const auto rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    refuse(op, fmt::format("{} has no axis {}", to_string(shape), axis));
  }
  return axis < 0 ? axis + rank : axis;
}

}  // namespace tutti
