#pragma once

// How ZeRO and FSDP cut a tensor among ranks, and the collectives between shards and wholes.
//
// Each tensor is cut on its own into equal consecutive ranges, of which the last are padded with
// zeros. A range is whole rows where that wastes little, so a matrix's shard is a matrix. A large
// tensor is sent straight from and to its own memory, and small ones share a message.

#include "core/graph/function.h"
#include "core/graph/storage.h"
#include "dist/codec.h"

namespace tutti {

class Sharding final : public ShardGroup {
 public:
  /// The communicator must outlive this.
  explicit Sharding(Communicator& ranks) : ranks_(ranks) {}

  /// Zeros of the size of this rank's shard of a variable, with its name.
  Variable make_shard(const Variable& whole) const;
  Tensor own_shard(const Tensor& whole) const;

  /// Sums the ranks' tensors, which come in the order in which they are ready. Calls `take` with
  /// each one's number and this rank's shard of it, as soon as that has been awaited.
  void reduce_scatter(const Tensors& wholes, const Codec& codec,
                      const std::function<void(size_t, const Tensor&)>& take) const;
  Tensors all_gather(const Tensors& shards, const std::vector<Shape>& wholes) const;

  /// Traces a function of whole tensors of one type, and then of scalars, on their shards, and
  /// gives the shards of its results. Elementwise ops stay local, sums are all-reduced, and any
  /// other op gets its operands gathered. So LAMB costs two numbers, and Muon one all-gather.
  Tensors on_shards(const Function& function, const TensorType& whole, const Tensors& shards,
                    const Tensors& scalars) const;

  std::vector<std::vector<int>> buckets(const std::vector<int64_t>& bytes) const override;
  std::function<Tensors()> start_gather(const Tensors& shards,
                                        std::vector<Shape> wholes) const override;

 private:
  Shape shard_shape(const Shape& whole) const;
  ShardRange own_range(const TensorType& whole) const;
  Tensor sum_of_shards(const Tensor& shard, const TensorType& whole) const;

  Communicator& ranks_;
};

/// Has the parameters held in shards from now on, or whole again if `sharding` is null. Tables with
/// sparse gradients stay whole.
void shard_parameters(const Variables& parameters, const std::shared_ptr<const Sharding>& sharding);

bool has_shards(const Variables& variables);

/// What holds a variable before any sharding: itself, or the parts that encode it.
Variables unsharded_parts(const Variable& variable);

}  // namespace tutti
