#pragma once

// Loop tiling (cache blocking) for the CPU's fused loops and copies.

#include <array>

#include "core/compile/loops/loop_nest.h"

namespace tutti::cpu {

/// One operand's strides within a tile.
struct TileStrides {
  int64_t row = 0;
  int64_t column = 0;
};

/// A block of the two innermost loops.
struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
  std::array<int64_t, op::Fused::kMaxOperands> offsets;  ///< Of each operand, in elements.

  int64_t count() const { return rows * columns; }
};

/// Cuts a loop nest into tiles. Those that reduce to the same results form a *group*; without
/// reductions each tile is its own.
///
/// A *line* is one row of a tile, or as many short ones as make a whole number of chunks.
class Tiling {
 public:
  /// For a call of `op::Fused` or `op::Map`.
  explicit Tiling(const Call& call, int64_t chunk = 1);

  int64_t most_rows() const { return tile_rows_; }
  int64_t most_columns() const { return tile_columns_; }
  int64_t rows_per_line() const { return rows_per_line_; }
  int64_t groups() const { return groups_; }
  int64_t tiles_per_group() const { return tiles_per_group_; }
  Tile tile(int64_t group, int64_t member) const;

  bool reduces_rows() const { return rows_.is_reduced; }
  bool reduces_columns() const { return columns_.is_reduced; }
  TileStrides strides(size_t operand) const {
    return {rows_.strides[operand], columns_.strides[operand]};
  }

 private:
  LoopNest::Level rows_;
  LoopNest::Level columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t rows_per_line_;
  /// The loops over whole tiles, innermost first: along columns, along rows, then the rest.
  std::vector<LoopNest::Level> outer_;
  int64_t groups_ = 1;
  int64_t tiles_per_group_ = 1;
};

}  // namespace tutti::cpu
