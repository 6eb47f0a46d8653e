#include "core/backends/cpu/simd/philox_blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/philox_blocks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<uint64_t>;
using Wide = hn::Vec<Tag>;

constexpr uint64_t kBlocks = hn::MaxLanes(Tag());

/// Of the low halves.
HWY_INLINE Wide product(Wide x, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Tag(), uint64_t{static_cast<uint32_t>(hn::GetLane(x))} * factor);
#else
  const hn::Repartition<uint32_t, Tag> halves;
  return hn::MulEven(hn::BitCast(halves, x), hn::Set(halves, factor));
#endif
}

HWY_INLINE Wide joined(Wide low, Wide high) {
  return hn::Or(hn::And(low, hn::Set(Tag(), UINT32_MAX)), hn::ShiftLeft<32>(high));
}

/// A word is the low half of a lane, whatever the high half holds.
HWY_INLINE void draw_blocks(const RandomStream& stream, uint64_t first, uint64_t* to) {
  const Wide index = hn::Iota(Tag(), 0) + hn::Set(Tag(), first);
  std::array counter{index, hn::ShiftRight<32>(index), hn::Set(Tag(), stream.step),
                     hn::Set(Tag(), stream.step >> 32)};
  std::array key{stream.key(), stream.key() >> 32};
#pragma GCC unroll 10
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const Wide a = product(counter[0], kPhiloxFactors[0]);
    const Wide b = product(counter[2], kPhiloxFactors[1]);
    counter = {hn::ShiftRight<32>(b) ^ counter[1] ^ hn::Set(Tag(), key[0]), b,
               hn::ShiftRight<32>(a) ^ counter[3] ^ hn::Set(Tag(), key[1]), a};
    key = {key[0] + kPhiloxIncrements[0], key[1] + kPhiloxIncrements[1]};
  }
  hn::StoreInterleaved2(joined(counter[0], counter[1]), joined(counter[2], counter[3]), Tag(), to);
}

}  // namespace

void draw_from_blocks(const RandomStream& stream, uint64_t first, std::span<uint32_t> words) {
  constexpr uint64_t kWords = 512;
  std::array<uint64_t, kWords / 2> drawn;
  while (!words.empty()) {
    const uint64_t skipped = first % 4;
    const uint64_t count = std::min(kWords - skipped, words.size());
    for (uint64_t block = 0; 4 * block < skipped + count; block += kBlocks)
      draw_blocks(stream, (first / 4) + block, &drawn[2 * block]);
    std::memcpy(words.data(),
                reinterpret_cast<const std::byte*>(drawn.data()) + (skipped * sizeof(uint32_t)),
                count * sizeof(uint32_t));
    first += count;
    words = words.subspan(count);
  }
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(draw_from_blocks);

void draw_words(const RandomStream& stream, uint64_t first, std::span<uint32_t> words) {
  HWY_DYNAMIC_DISPATCH(draw_from_blocks)(stream, first, words);
}

}  // namespace tutti::cpu
#endif
