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
  int64_t offset = 0;  ///< In the vector.

  bool is_whole() const { return count == type.count(); }
  /// Its elements in the vector, as a flat view.
  Tensor in(const Tensor& flat) const;
  /// The tensor `whole`, with this range taken from the vector.
  Tensor merged(const Tensor& flat, const Tensor& whole) const;
};

/// The layout of ranges of tensors in a flat float32 vector, with zeros in the gaps. Buckets,
/// fragments and shards are all packings.
struct Packing {
  std::vector<Piece> pieces;  ///< In rising order of their offsets.
  int64_t length = 0;

  /// The variables one after another.
  static Packing end_to_end(const Variables& variables);

  TensorType type() const { return {DType::float32, {length}}; }
  /// The elements of all pieces, without the gaps.
  int64_t count() const;
  /// What is in part number `index` when the vector is cut into `parts` that differ by at most 1.
  Packing part(int index, int parts) const;
  Packing padded_to(int64_t multiple) const;

  /// Takes the pieces from the list of all tensors.
  Tensor pack(const Tensors& tensors) const;
  /// Puts the pieces back into such a list. A whole float32 tensor becomes a view.
  void unpack(const Tensor& flat, Tensors& tensors) const;
};

/// A variable, as a checkpoint is to store it.
struct SavedState {
  Variable variable;
  /// If it has pieces, the variable is this vector, or a rank's shard of it. It is then stored as
  /// whole tensors named "VARIABLE.PIECE", so that a checkpoint does not depend on the packing.
  Packing packing;
};
using SavedStates = std::vector<SavedState>;

}  // namespace tutti
#pragma GCC visibility pop
