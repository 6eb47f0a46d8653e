#include "core/backends/cpu/simd/tiling.h"

#include <algorithm>
#include <numeric>

#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {
namespace {

/// Enough to amortise locating a tile, and few enough for its copies to stay in the first-level
/// cache.
constexpr int64_t kTileElements = 4096;

int64_t rows_for_line(int64_t rows, int64_t columns, int64_t chunk) {
  const int64_t fewest = chunk / std::gcd(columns, chunk);
  if (fewest <= rows && fewest * columns <= (columns < 4 * chunk ? 2 : 1) * kTileElements)
    return fewest;
  // A long row is mostly whole chunks. Short ones are copied into one line.
  return columns >= 4 * chunk ? 1 : std::min(rows, kTileElements / columns);
}

LoopNest::Level in_blocks(LoopNest::Level level, int64_t block) {
  level.size = ceil_div(level.size, block);
  for (int64_t& stride : level.strides) stride *= block;
  return level;
}

}  // namespace

Tiling::Tiling(const Call& call, int64_t chunk) {
  std::vector<LoopNest::Level> levels = loop_nest(call).levels;
  while (levels.size() < 2) {
    levels.insert(levels.begin(), {.strides = Strides(call.inputs.size() + call.outputs.size())});
  }
  columns_ = levels.end()[-1];
  rows_ = levels.end()[-2];

  // An operand that runs across the columns uses whole cache lines only in a squarish tile.
  const bool is_crossed = std::ranges::any_of(columns_.strides, [](int64_t s) { return s > 1; });
  const int64_t least_rows = is_crossed ? std::min(rows_.size, kLineFloats) : 1;
  rows_per_line_ = rows_for_line(rows_.size, columns_.size, chunk);
  tile_columns_ = columns_.size;
  if (rows_per_line_ == 1 && columns_.size > chunk)
    tile_columns_ = std::min(columns_.size, kTileElements / least_rows) / chunk * chunk;
  const int64_t line = round_up(rows_per_line_ * tile_columns_, chunk);
  tile_rows_ = std::min(rows_.size, std::max<int64_t>(kTileElements / line, 1) * rows_per_line_);

  outer_ = {in_blocks(columns_, tile_columns_), in_blocks(rows_, tile_rows_)};
  outer_.insert(outer_.end(), levels.rbegin() + 2, levels.rend());
  for (const LoopNest::Level& level : outer_)
    (level.is_reduced ? tiles_per_group_ : groups_) *= level.size;
}

Tile Tiling::tile(int64_t group, int64_t member) const {
  Tile tile;
  tile.rows = tile_rows_;
  tile.columns = tile_columns_;
  const size_t operands = rows_.strides.size();
  std::fill_n(tile.offsets.begin(), operands, 0);
  for (size_t depth = 0; depth < outer_.size(); ++depth) {
    const LoopNest::Level& level = outer_[depth];
    if (level.size == 1) continue;
    int64_t& rest = level.is_reduced ? member : group;
    const int64_t index = rest % level.size;
    rest /= level.size;
    for (size_t i = 0; i < operands; ++i) tile.offsets[i] += index * level.strides[i];
    if (depth == 0) tile.columns = std::min(tile_columns_, columns_.size - (index * tile_columns_));
    if (depth == 1) tile.rows = std::min(tile_rows_, rows_.size - (index * tile_rows_));
  }
  return tile;
}

}  // namespace tutti::cpu
