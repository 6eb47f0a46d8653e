#include <algorithm>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/philox.h"

namespace tutti::cpu {

void draw_words(const RandomStream& stream, uint64_t first, std::span<uint32_t> words) {
  size_t i = 0;
  for (; i < words.size() && (first + i) % 4 != 0; ++i) words[i] = stream.word(first + i);
  for (; i + 4 <= words.size(); i += 4) std::ranges::copy(stream.block((first + i) / 4), &words[i]);
  for (; i < words.size(); ++i) words[i] = stream.word(first + i);
}

Kernel bind_random_bits(const Call& call) {
  const auto bits = std::get<op::RandomBits>(call.op);
  return {[bits, parts = threads_for(bits.count)](const Launch& launch) {
    const RandomStream stream{*launch.input<uint64_t>(0), bits.site, *launch.input<uint64_t>(1)};
    const uint64_t first = *launch.input<uint64_t>(2);
    auto* words = launch.output<uint32_t>(0);
    parallel_for(parts, bits.count, [&](int64_t i, int64_t end, int /*part*/) {
      draw_words(stream, first + i, {words + i, words + end});
    });
  }};
}

}  // namespace tutti::cpu
