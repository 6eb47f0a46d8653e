#pragma once

#include <cstdint>
#include <optional>

namespace tutti {

struct Sampling {
  int64_t samples = 0;
  int64_t batch_size = 0;  ///< Over all ranks and micro-batches.
  uint64_t seed = 0;
  bool shuffle = false;
  bool drop_last = false;  ///< Whether an epoch ends before a batch that would be short.
};

/// Which samples form each step's global batch. Steps and epochs count from 0 and have no end. It
/// knows nothing of ranks and has no state, so it needs no checkpoint.
class Sampler {
 public:
  /// Throws an `InputError` if an epoch would have no step.
  explicit Sampler(const Sampling& sampling);
  /// File order: an epoch has each sample once, or each of the first `max_samples`.
  static Sampler for_evaluation(int64_t samples, int64_t batch_size,
                                std::optional<int64_t> max_samples = std::nullopt);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t samples_per_epoch() const { return samples_per_epoch_; }
  int64_t epoch_of(int64_t step) const { return step / steps_per_epoch_; }
  /// Only an epoch's last batch can be smaller than step 0's.
  int64_t batch_size(int64_t step) const;
  /// How many samples the steps before this one used.
  int64_t samples_before(int64_t step) const;
  /// The dataset's index of the sample at a position in a step's global batch.
  int64_t sample(int64_t step, int64_t position) const;

 private:
  Sampling sampling_;
  int64_t samples_per_epoch_;
  int64_t steps_per_epoch_;
};

/// A stretch of positions in a global batch.
struct Slice {
  int64_t first = 0;
  int64_t size = 0;

  bool operator==(const Slice&) const = default;
};

/// One rank's part in every global batch.
struct Share {
  int rank = 0;
  int ranks = 1;
  int micro_batches = 1;
};

/// Cuts a batch into a contiguous slice for each rank, and that into one for each micro-batch. At
/// both levels sizes differ by at most 1, the larger come first, and some may be 0.
Slice micro_batch_slice(int64_t batch_size, const Share& share, int micro_batch);

}  // namespace tutti
