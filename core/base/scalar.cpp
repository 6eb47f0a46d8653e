#include "core/base/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/half.h"

namespace tutti {
namespace {

template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T, typename From>
void write(void* address, From value) {
  const auto converted = static_cast<T>(value);
  std::memcpy(address, &converted, sizeof(T));
}

}  // namespace

Scalar Scalar::load(DType dtype, const void* address) {
  switch (dtype) {
    case DType::boolean: return int64_t{read<uint8_t>(address) != 0 ? 1 : 0};
    case DType::int8: return read<int8_t>(address);
    case DType::int16: return read<int16_t>(address);
    case DType::int32: return read<int32_t>(address);
    case DType::int64: return read<int64_t>(address);
    case DType::uint8: return read<uint8_t>(address);
    case DType::uint16: return read<uint16_t>(address);
    case DType::uint32: return read<uint32_t>(address);
    case DType::uint64: return read<uint64_t>(address);
    case DType::float16: return from_float16(read<uint16_t>(address));
    case DType::bfloat16: return from_bfloat16(read<uint16_t>(address));
    case DType::float32: return read<float>(address);
    case DType::float64: return read<double>(address);
  }
  return {};
}

void Scalar::store(DType dtype, void* address) const {
  switch (dtype) {
    case DType::boolean: write<uint8_t>(address, real() != 0); break;
    case DType::int8:
    case DType::uint8: write<uint8_t>(address, integer()); break;
    case DType::int16:
    case DType::uint16: write<uint16_t>(address, integer()); break;
    case DType::int32:
    case DType::uint32: write<uint32_t>(address, integer()); break;
    case DType::int64: write<int64_t>(address, integer()); break;
    case DType::uint64: write<uint64_t>(address, natural()); break;
    case DType::float16: write<uint16_t>(address, to_float16(static_cast<float>(real()))); break;
    case DType::bfloat16: write<uint16_t>(address, to_bfloat16(static_cast<float>(real()))); break;
    case DType::float32: write<float>(address, real()); break;
    case DType::float64: write<double>(address, real()); break;
  }
}

Scalar Scalar::rounded_to(DType dtype) const {
  uint64_t cell = 0;
  store(dtype, &cell);
  return load(dtype, &cell);
}

double Scalar::real() const {
  if (is_real()) return std::bit_cast<double>(bits_);
  return kind_ == Kind::integer ? static_cast<double>(integer()) : static_cast<double>(bits_);
}

int64_t Scalar::integer() const {
  if (!is_real()) return static_cast<int64_t>(bits_);
  const auto value = std::bit_cast<double>(bits_);
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (value < -0x1p63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(value);
}

uint64_t Scalar::natural() const {
  if (is_real() && real() >= 0x1p63) {
    return real() >= 0x1p64 ? std::numeric_limits<uint64_t>::max() : static_cast<uint64_t>(real());
  }
  return static_cast<uint64_t>(integer());
}

}  // namespace tutti
