#pragma once

// The data loader: worker threads prefetch a rank's micro-batches from a `Pipeline`, in the order
// of a `Sampler`.

#include <cstdint>
#include <memory>

#include "core/graph/tensor.h"
#include "io/data/dataset/dealer.h"
#include "io/data/dataset/sampler.h"
#include "io/data/pipeline.h"

namespace tutti {

/// One micro-batch, as row-major host tensors whose first axis has `size` entries. Packed fields
/// are [1, L] instead, with weights of 0 for the samples that it has room for but lacks.
struct Batch {
  Tensors inputs;
  Tensors targets;
  Tensor weights;            ///< float32[size]: how much each sample counts.
  int64_t first_sample = 0;  ///< The position in the global batch.
  int64_t size = 0;          ///< It may be 0.
};

/// One rank's micro-batches in order, step after step and epoch after epoch. So a loader for
/// evaluation is back at the start after each `steps_per_epoch` steps, and can be used again.
class Loader {
 public:
  struct Plan {
    BatchShard shard;
    int64_t first_step = 0;
    /// Threads that load ahead. With none, `next` does the loading. The batches are the same.
    int workers = 0;
    int passes = 1;                        ///< How many times each step's micro-batches come round.
    std::shared_ptr<const Dealer> dealer;  ///< If the fields are packed.
  };

  /// Batches are in the back end's staging (pinned) memory.
  Loader(Pipeline pipeline, const Sampler& sampler, const Plan& plan,
         Backend& backend = cpu_backend());
  ~Loader();
  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;

  /// Call this `micro_batches` times a pass. A batch stays valid until the next call but one, so a
  /// device can copy it while the next is fetched. A failure to load a batch is thrown in its turn.
  const Batch& next();

 private:
  class Ring;
  std::unique_ptr<Ring> ring_;
};

}  // namespace tutti
