#include "core/runtime/dlpack.h"

#include <dlpack/dlpack.h>
#include <fmt/core.h>

#include "core/backends/gpu.h"
#include "core/graph/context.h"

#ifndef DLPACK_MAJOR_VERSION
// DLPack 1's layout, for headers from before it, such as Debian 12's.
struct DLManagedTensorVersioned {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

namespace tutti {
namespace {

/// kDLBool, which headers before version 0.8 lack.
constexpr uint8_t kBoolCode = 6;
constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1;

DLDataType describe(DType dtype) {
  uint8_t code = is_unsigned(dtype) ? kDLUInt : kDLInt;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? kDLBfloat : kDLFloat;
  if (dtype == DType::boolean) code = kBoolCode;
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_from(const DLDataType& given) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const DLDataType known = describe(static_cast<DType>(i));
    if (given.code == known.code && given.bits == known.bits && given.lanes == 1)
      return static_cast<DType>(i);
  }
  refuse("from_dlpack", fmt::format("there is no type of code {} with {} bits and {} lanes",
                                    given.code, given.bits, given.lanes));
}

DLDevice describe(const Backend& backend) {
  if (backend.is_host()) return {kDLCPU, 0};
  const std::string name = backend.name();
  constexpr std::string_view kCuda = "cuda:";
  if (!name.starts_with(kCuda)) refuse("to_dlpack", "DLPack has no name for the device " + name);
  return {kDLCUDA, std::stoi(name.substr(kCuda.size()))};
}

Backend& backend_from(const DLDevice& device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return cpu_backend();
  if (device.device_type == kDLCUDA) return cuda_backend({.device = device.device_id});
  refuse("from_dlpack", fmt::format("device type {} is neither the host nor CUDA",
                                    static_cast<int>(device.device_type)));
}

template <typename Managed>
Managed* lend(const Tensor& x) {
  /// All that the exported struct points to.
  struct Loan {
    Memory memory;
    Shape shape;
    Strides strides;
    Managed managed{};
  };
  auto loan = std::make_unique<Loan>(Loan{x.memory(), x.shape(), x.layout().strides});
  x.backend().stream().synchronize();
  loan->managed.dl_tensor = {
      x.data(),           describe(x.backend()), x.rank(), describe(x.dtype()),
      loan->shape.data(), loan->strides.data(),  0};
  loan->managed.manager_ctx = loan.get();
  loan->managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  return &loan.release()->managed;
}

template <typename Managed>
std::shared_ptr<Managed> take_ownership(Managed* managed) {
  if (managed == nullptr) refuse("from_dlpack", "it was given a null pointer");
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

Tensor wrap_foreign(const DLTensor& given, const std::shared_ptr<void>& owner) {
  if (given.ndim < 0 || given.ndim > kMaxRank || (given.ndim > 0 && given.shape == nullptr))
    refuse("from_dlpack",
           fmt::format("it takes a shape of up to {} axes, not {}", kMaxRank, given.ndim));
  const TensorType type{dtype_from(given.dtype), {given.shape, given.shape + given.ndim}};
  Backend& backend = backend_from(given.device);
  if (type.count() == 0) return Tensor::empty(type, backend);

  const uintptr_t address = reinterpret_cast<uintptr_t>(given.data) + given.byte_offset;
  if (given.data == nullptr || address % size_of(type.dtype) != 0) {
    refuse("from_dlpack",
           fmt::format("{} cannot be stored at the address {:#x}; pass an aligned copy",
                       to_string(type), address));
  }
  Layout layout = row_major(type.shape);
  if (given.strides != nullptr) layout.strides.assign(given.strides, given.strides + given.ndim);
  // A device's kernels tell from the offset how an operand is aligned.
  const size_t lead = backend.is_host() ? 0 : address % kOperandAlignment;
  layout.offset = static_cast<int64_t>(lead / size_of(type.dtype));
  std::byte* block = static_cast<std::byte*>(given.data) + given.byte_offset - lead;
  return Tensor::wrap(type, std::move(layout), Memory(owner, block), backend);
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& x) { return lend<DLManagedTensor>(x); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x) {
  auto* managed = lend<DLManagedTensorVersioned>(x);
  managed->version = {kMajorVersion, 0};
  if (distinct_count(x.shape(), x.layout().strides) < x.count()) managed->flags = kReadOnlyFlag;
  return managed;
}

Tensor from_dlpack(DLManagedTensor* managed) {
  const auto owner = take_ownership(managed);
  return wrap_foreign(owner->dl_tensor, owner);
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const auto owner = take_ownership(managed);
  if (owner->version.major != kMajorVersion)
    refuse("from_dlpack", fmt::format("it takes DLPack 1, not {}", owner->version.major));
  return wrap_foreign(owner->dl_tensor, owner);
}

}  // namespace tutti
