#pragma once

#include <array>

#include "core/loop_nest.h"

namespace tutti::cpu {

/// The most elements of a tile. A dozen tiles of floats fit in any first-level cache.
inline constexpr int64_t kTileElements = 512;

/// How one operand's elements lie within a tile.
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
class Tiling {
 public:
  /// For a call of `op::Fused` or `op::Map`.
  explicit Tiling(const Call& call);

  int64_t groups() const { return groups_; }
  int64_t tiles_per_group() const { return tiles_per_group_; }
  Tile tile(int64_t group, int64_t member) const;

  /// The rows and columns that are left of a tile once it is reduced.
  std::pair<int64_t, int64_t> folded_size(const Tile& tile) const {
    return {rows_.is_reduced ? 1 : tile.rows, columns_.is_reduced ? 1 : tile.columns};
  }
  bool reduces_columns() const { return columns_.is_reduced; }
  TileStrides strides(size_t operand) const {
    return {rows_.strides[operand], columns_.strides[operand]};
  }
  /// Whether the operand's elements follow one another throughout every tile.
  bool is_contiguous(size_t operand) const;

 private:
  LoopNest::Level rows_;
  LoopNest::Level columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  /// The loops over whole tiles, innermost first: along columns, along rows, then the rest.
  std::vector<LoopNest::Level> outer_;
  int64_t groups_ = 1;
  int64_t tiles_per_group_ = 1;
};

}  // namespace tutti::cpu
