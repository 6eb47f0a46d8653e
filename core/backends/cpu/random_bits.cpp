#include <algorithm>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/philox_blocks.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {

Kernel bind_random_bits(const Call& call) {
  const auto bits = std::get<op::RandomBits>(call.op);
  const auto& [firsts, layout] = call.inputs[2];
  const int64_t stride = firsts.rank() == 0 ? 0 : layout.strides[0];
  const int64_t width = bits.count / firsts.count();
  return {[bits, stride, width, parts = threads_for(bits.count)](const Launch& launch) {
    const RandomStream stream{*launch.input<uint64_t>(0), bits.site, *launch.input<uint64_t>(1)};
    auto* words = launch.output<uint32_t>(0);
    parallel_for(parts, bits.count, [&](int64_t i, int64_t end, int /*part*/) {
      while (i < end) {
        const int64_t stop = std::min(end, ((i / width) + 1) * width);
        const uint64_t first = launch.input<uint64_t>(2)[i / width * stride];
        draw_words(stream, first + (i % width), {words + i, words + stop});
        i = stop;
      }
    });
  }};
}

}  // namespace tutti::cpu
