#include <cstring>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/backends/cpu/simd/tiling.h"

namespace tutti::cpu {
namespace {

template <typename Word>
void copy_tile(const Tile& tile, const Word* from, TileStrides in, Word* to, TileStrides out) {
  if constexpr (std::is_same_v<Word, float>) {
    if (in.row == 1 && out.column == 1 && in.column > 1) {
      transpose(from, in.column, to, out.row, tile.columns, tile.rows);
      return;
    }
  }
  for (int64_t row = 0; row < tile.rows; ++row, from += in.row, to += out.row) {
    if (in.column == 1 && out.column == 1) {
      std::memmove(to, from, tile.columns * sizeof(Word));
    } else {
      for (int64_t i = 0; i < tile.columns; ++i) to[i * out.column] = from[i * in.column];
    }
  }
}

template <typename Word>
Kernel copy_words(const Call& call) {
  return {[tiling = Tiling(call),
           parts = threads_for(call.inputs[0].type.count())](const Launch& launch) {
    parallel_for(parts, tiling.groups(), [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t group = begin; group < end; ++group) {
        const Tile tile = tiling.tile(group, 0);
        copy_tile(tile, launch.input<Word>(0) + tile.offsets[0], tiling.strides(0),
                  launch.output<Word>(0) + tile.offsets[1], tiling.strides(1));
      }
    });
  }};
}

}  // namespace

Kernel bind_copy(const Call& call) {
  switch (size_of(call.inputs[0].type.dtype)) {
    case 1: return copy_words<uint8_t>(call);
    case 2: return copy_words<uint16_t>(call);
    case 4: return copy_words<float>(call);
    default: return copy_words<uint64_t>(call);
  }
}

}  // namespace tutti::cpu
