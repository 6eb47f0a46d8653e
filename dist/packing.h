#pragma once

// Flattens many tensors into one buffer and back, for communication and for sharded state.

#include <string>
#include <vector>

#include "core/graph/variable.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A range of one tensor's elements, in row-major order, and where it is in a flat vector.
struct Piece {
  int tensor = 0;  ///< Its place in the list that was packed.
  std::string name;
  TensorType type;  ///< Of the whole tensor.
  int64_t first = 0;
  int64_t count = 0;
  int64_t offset = 0;                     ///< In the vector.
  std::optional<ShardRange> shard_range;  ///< If that tensor is itself a shard.

  bool is_whole() const { return count == type.count(); }
  /// Its elements in the vector, as a flat view.
  Tensor in(const Tensor& flat) const;
  /// The tensor `whole`, with this range taken from the vector.
  Tensor merged(const Tensor& flat, const Tensor& whole) const;
};

/// The layout of ranges of tensors in a flat float32 vector, with zeros in the gaps. Buckets and
/// fragments are packings.
struct Packing {
  std::vector<Piece> pieces;  ///< In rising order of their offsets.
  int64_t length = 0;

  /// The variables one after another.
  static Packing end_to_end(const Variables& variables);
  /// Part number `index` when that vector is cut into `parts` that differ by at most 1. Of shards,
  /// it is what they hold of that part of their whole tensors.
  static Packing part_of(const Variables& variables, int index, int parts);

  TensorType type() const { return {DType::float32, {length}}; }
  /// The elements of all pieces, without the gaps.
  int64_t count() const;
  Packing padded_to(int64_t multiple) const;

  /// Takes the pieces from the list of all tensors.
  Tensor pack(const Tensors& tensors) const;
  /// Puts the pieces back into such a list. A whole float32 tensor becomes a view.
  void unpack(const Tensor& flat, Tensors& tensors) const;
};

/// A variable, as a checkpoint is to store it.
struct SavedState {
  Variable variable;
  /// If it has pieces, the variable is this vector. It is then stored as
  /// whole tensors named "VARIABLE.PIECE", so that a checkpoint does not depend on the packing.
  Packing packing;
  bool may_be_absent = false;  ///< Whether it keeps its first value if a checkpoint lacks it.
};
using SavedStates = std::vector<SavedState>;

}  // namespace tutti
#pragma GCC visibility pop
