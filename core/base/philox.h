#pragma once

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011). Any word of
// any stream can be computed on its own, so no generator state is ever stored or sent.

#include <array>
#include <cstdint>
#include <string_view>

#pragma GCC visibility push(default)
namespace tutti {

using PhiloxBlock = std::array<uint32_t, 4>;

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::array<uint32_t, 2> kPhiloxFactors{0xD2511F53, 0xCD9E8D57};
inline constexpr std::array<uint32_t, 2> kPhiloxIncrements{0x9E3779B9, 0xBB67AE85};

constexpr PhiloxBlock philox(PhiloxBlock counter, uint64_t key) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t a = uint64_t{kPhiloxFactors[0]} * counter[0];
    const uint64_t b = uint64_t{kPhiloxFactors[1]} * counter[2];
    counter = {static_cast<uint32_t>(b >> 32) ^ counter[1] ^ key0, static_cast<uint32_t>(b),
               static_cast<uint32_t>(a >> 32) ^ counter[3] ^ key1, static_cast<uint32_t>(a)};
    key0 += kPhiloxIncrements[0];
    key1 += kPhiloxIncrements[1];
  }
  return counter;
}

/// The number of the `ordinal`th random site with a name: 64-bit FNV-1a over both.
constexpr uint64_t random_site(std::string_view name, uint64_t ordinal = 0) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : name) hash = (hash ^ static_cast<uint8_t>(letter)) * kPrime;
  for (int shift = 0; shift < 64; shift += 8) hash = (hash ^ ((ordinal >> shift) & 0xff)) * kPrime;
  return hash;
}

/// An endless sequence of random words. Word i is entry i % 4 of block i / 4.
struct RandomStream {
  uint64_t seed;
  uint64_t site;
  uint64_t step;

  constexpr uint64_t key() const { return seed ^ site; }
  constexpr PhiloxBlock block(uint64_t index) const {
    return philox({static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32),
                   static_cast<uint32_t>(step), static_cast<uint32_t>(step >> 32)},
                  key());
  }
  constexpr uint32_t word(uint64_t index) const { return block(index / 4)[index % 4]; }
};

}  // namespace tutti
#pragma GCC visibility pop
