#pragma once

// Deterministic shuffling, batching and bucketing by length, and the split of a global batch among
// ranks and micro-batches.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace tutti {

struct Sampling {
  int64_t samples = 0;
  int64_t batch_size = 0;  ///< Over all ranks and micro-batches.
  uint64_t seed = 0;
  bool shuffle = false;
  bool drop_last = false;  ///< Whether an epoch ends before a batch that would be short.
  /// Cuts the samples into one contiguous stream for each position of the batch, so that every step
  /// goes on where the one before ended. It takes the place of shuffling, and needs `drop_last`.
  bool in_streams = false;
  /// Whether a shuffled batch has samples of like length, if they have lengths.
  bool groups_by_length = true;
};

/// Which samples form each step's global batch. Steps and epochs count from 0 and have no end. It
/// knows nothing of ranks and has no state, so it needs no checkpoint.
class Sampler {
 public:
  /// Throws an `InputError` if an epoch would have no step.
  /// `lengths` has each sample's padded length, or is empty.
  explicit Sampler(const Sampling& sampling, const std::vector<int32_t>& lengths = {});
  /// An epoch has each sample once, or each of `max_samples` spread over the set: in file order, or
  /// by length.
  static Sampler for_evaluation(int64_t samples, int64_t batch_size,
                                std::optional<int64_t> max_samples = std::nullopt,
                                std::vector<int32_t> lengths = {});
  /// A copy whose batches are a mix of the whole set, and the same in every epoch.
  Sampler mixed_once() const;
  /// A copy that shuffles, whether or not this one does, unless it is in streams.
  Sampler with_shuffling() const;

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  int64_t epoch_of(int64_t step) const { return step / steps_per_epoch_; }
  /// Only an epoch's last batch can be smaller than step 0's.
  int64_t batch_size(int64_t step) const;
  /// How many samples the steps before this one used.
  int64_t samples_before(int64_t step) const;
  /// The dataset's index of the sample at a position in a step's global batch.
  int64_t sample(int64_t step, int64_t position) const;

  /// The length that a step's global batch is padded to, if samples have lengths.
  std::optional<int64_t> padded_length(int64_t step) const;

 private:
  struct Lengths {
    std::vector<int32_t> of_sample;
    std::vector<int64_t> rising;  ///< The samples, by length.
  };

  /// A sample's place among those that an epoch has.
  int64_t place(int64_t step, int64_t position) const;
  int64_t shuffled(int64_t index, int64_t count, int64_t step, uint64_t purpose) const;
  int64_t sample_by_length(int64_t step, int64_t position) const;

  Sampling sampling_;
  int64_t population_;  ///< The samples that an epoch's are chosen from.
  std::shared_ptr<const Lengths> lengths_;
  bool groups_by_length_;
  bool reshuffles_ = true;
  int64_t samples_per_epoch_;
  int64_t steps_per_epoch_;
};

/// Stratified sampling: the sample that stands for one of so many equal ranges of all samples. Its
/// place within the range is random but fixed, or labels that come in a cycle could all be picked
/// alike.
int64_t sample_of_stratum(int64_t stratum, int64_t strata, int64_t samples);

/// A range of positions in a global batch.
struct Slice {
  int64_t first = 0;
  int64_t size = 0;

  bool operator==(const Slice&) const = default;
};

/// One rank's part in every global batch.
struct BatchShard {
  int rank = 0;
  int ranks = 1;
  int micro_batches = 1;
  /// Each rank's samples of a whole batch, unless they are equal. A short batch fills them in turn.
  std::vector<int64_t> shares;
};

/// Cuts a batch into a contiguous slice for each rank, and that into one for each micro-batch.
/// Unless shares are given, sizes differ by at most 1 and the larger come first. Some may be 0.
Slice micro_batch_slice(int64_t batch_size, const BatchShard& shard, int micro_batch);
/// The samples in the largest micro-batch of any rank.
int64_t largest_micro_batch(int64_t batch_size, const BatchShard& shard);

}  // namespace tutti
