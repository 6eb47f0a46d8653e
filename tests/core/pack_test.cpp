#include "core/compile/pack.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace tutti {
namespace {

/// The rule itself, byte by byte, for buffers that come largest first.
std::vector<int64_t> lowest_gaps(const std::vector<Lifetime>& buffers) {
  std::vector<int64_t> offsets;
  for (const Lifetime& buffer : buffers) {
    const auto collides = [&](int64_t offset) {
      for (size_t i = 0; i < offsets.size(); ++i) {
        if (buffers[i].first <= buffer.last && buffer.first <= buffers[i].last &&
            offsets[i] < offset + buffer.bytes && offset < offsets[i] + buffers[i].bytes) {
          return true;
        }
      }
      return false;
    };
    int64_t offset = 0;
    while (collides(offset)) ++offset;
    offsets.push_back(offset);
  }
  return offsets;
}

TEST(Pack, PutsEachBufferIntoTheLowestGap) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const int nodes = 1 + below(40);
    std::vector<Lifetime> buffers(1 + below(30));
    for (Lifetime& buffer : buffers) {
      const int first = below(nodes);
      buffer = {1 + below(6), first, first + below(nodes - first)};
    }
    std::ranges::stable_sort(buffers, std::greater{}, &Lifetime::bytes);
    ASSERT_EQ(pack(buffers), lowest_gaps(buffers)) << "seed " << seed;
  }
}

TEST(Pack, StacksTheActivationsOfALongRecurrence) {
  constexpr int kSteps = 50000;
  std::vector<Lifetime> buffers(kSteps);
  for (int step = 0; step < kSteps; ++step) buffers[step] = {4, step, 2 * kSteps - step};
  const std::vector<int64_t> offsets = pack(buffers);
  for (int step = 0; step < kSteps; ++step) ASSERT_EQ(offsets[step], 4 * step);
}

}  // namespace
}  // namespace tutti
