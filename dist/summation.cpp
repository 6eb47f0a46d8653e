#include "dist/summation.h"

#include <cstdint>

namespace tutti {
namespace {

template <typename T>
void add_as(std::byte* sum, const std::byte* a, const std::byte* b, size_t bytes) {
  auto* out = reinterpret_cast<T*>(sum);
  const auto* left = reinterpret_cast<const T*>(a);
  const auto* right = reinterpret_cast<const T*>(b);
#pragma omp simd
  for (size_t i = 0; i < bytes / sizeof(T); ++i) out[i] = left[i] + right[i];
}

}  // namespace

void add_arrays(DType dtype, std::byte* sum, const std::byte* a, const std::byte* b, size_t bytes) {
  switch (dtype) {
    case DType::float32: add_as<float>(sum, a, b, bytes); break;
    case DType::float64: add_as<double>(sum, a, b, bytes); break;
    case DType::int32: add_as<uint32_t>(sum, a, b, bytes); break;
    default: add_as<uint64_t>(sum, a, b, bytes);
  }
}

}  // namespace tutti
