#include "core/base/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace tutti {
namespace {

/// A positive finite float16, from the definition of the format.
double float16_by_definition(int bits) {
  const int exponent = bits >> 10;
  const int fraction = bits & 0x3ff;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Float16, EveryFiniteValueConvertsBothWays) {
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const auto value = static_cast<float>(float16_by_definition(bits));
    ASSERT_EQ(from_float16(bits), value);
    ASSERT_EQ(to_float16(value), bits);
    ASSERT_EQ(to_float16(-value), bits | 0x8000);
  }
}

TEST(Float16, RoundsToNearestWithTiesToEven) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const auto tie =
        static_cast<float>((float16_by_definition(bits) + float16_by_definition(bits + 1)) / 2);
    ASSERT_EQ(to_float16(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(to_float16(tie), bits + (bits % 2));
    ASSERT_EQ(to_float16(std::nextafter(tie, 1e9F)), bits + 1);
  }
}

TEST(BFloat16, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(from_bfloat16(to_bfloat16(257.0F)), 256.0F);
  EXPECT_EQ(from_bfloat16(to_bfloat16(257.1F)), 258.0F);
  EXPECT_EQ(from_bfloat16(to_bfloat16(259.0F)), 260.0F);
}

TEST(HalfTypes, KeepInfinitiesAndNans) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const auto nan_with_low_bits_only = std::bit_cast<float>(0x7f800001U);
  EXPECT_EQ(from_float16(to_float16(-kInfinity)), -kInfinity);
  EXPECT_EQ(from_bfloat16(to_bfloat16(-kInfinity)), -kInfinity);
  EXPECT_TRUE(std::isnan(from_float16(to_float16(nan_with_low_bits_only))));
  EXPECT_TRUE(std::isnan(from_bfloat16(to_bfloat16(nan_with_low_bits_only))));
}

}  // namespace
}  // namespace tutti
