#pragma once

#include <vector>

#include "core/tensor.h"
#include "dist/codec.h"
#include "dist/communicator.h"

namespace tutti {

/// A fixed way to pack gradients into a few flat float32 tensors, each of which travels as one.
///
/// A bucket holds consecutive gradients, so it can leave while backward works on the later ones.
/// Buckets shrink towards the end, since there is ever less computing left to hide them behind.
class Buckets {
 public:
  struct Piece {
    int gradient;    ///< Its place in the constructor's list.
    int64_t offset;  ///< In elements, on a multiple of `kOperandAlignment` bytes.
  };
  struct Bucket {
    std::vector<Piece> pieces;
    int64_t length = 0;  ///< In elements, padding included.
  };

  static constexpr int64_t kDefaultCapacityBytes = int64_t{16} << 20;

  /// The gradients come in the order in which backward finishes them. Buckets are padded with
  /// zeros to a codec's `length_multiple`. A gradient beyond the capacity has a bucket of its own.
  Buckets(TensorTypes gradients, int64_t length_multiple,
          int64_t capacity_bytes = kDefaultCapacityBytes);

  int size() const { return static_cast<int>(buckets_.size()); }
  const Bucket& operator[](int bucket) const { return buckets_.at(bucket); }

  /// Takes the bucket's gradients from the list of all. An undefined one counts as zeros.
  Tensor pack(int bucket, const Tensors& gradients) const;
  /// The bucket's gradients, in the order of its pieces. Those of type float32 are views.
  Tensors unpack(int bucket, const Tensor& flat) const;

  /// Every gradient's sum over the ranks: packs, sends and unpacks each bucket in turn. With one
  /// rank nothing is packed.
  Tensors sum(Communicator& communicator, const Codec& codec, const Tensors& gradients) const;
  /// What `sum` adds to `bytes_sent`. It sends nothing, so an `imaginary_job` will do.
  int64_t bytes_to_send(Communicator& communicator, const Codec& codec) const;

 private:
  Tensor gradient_or_zeros(const Tensors& gradients, int index) const;

  TensorTypes types_;
  std::vector<Bucket> buckets_;
};

}  // namespace tutti
