#pragma once

// Sequence packing. A step's samples are dealt to the ranks and their micro-batches by their
// tokens, and each of those gets one row.

#include "io/data/dataset/packed_fields.h"
#include "io/data/dataset/sampler.h"

namespace tutti {

class Dealer {
 public:
  /// One micro-batch.
  struct Hand {
    std::vector<int64_t> samples;
    int64_t length;  ///< Of its row, with the padding. It is the same on ranks with equal shares.
  };

  /// Looks ahead at a run of so many steps, to choose the rows' lengths. It refers to the dataset.
  Dealer(const Dataset& dataset, Sampler sampler, const BatchShard& shard, int64_t steps);

  Hand deal(int64_t step, int rank, int micro_batch) const;
  /// In any hand.
  int64_t most_samples() const { return most_samples_; }
  /// Shortest first. Each costs a compiled program. Only a very long run may need any other.
  const std::vector<int64_t>& lengths() const { return lengths_; }
  /// A bound on the length of any row, given that of the samples.
  int64_t room_for(int64_t longest_sample) const;

 private:
  /// For each micro-batch in turn, the hands of all ranks, with the lengths that they need.
  std::vector<Hand> deal_all(int64_t step) const;
  int64_t needed_length(const std::vector<Hand>& hands, int rank, int micro_batch) const;
  int64_t share_of(int64_t hand) const { return shares_[hand % ranks_]; }

  const Dataset& dataset_;
  Sampler sampler_;
  int64_t ranks_;
  int64_t hands_;
  std::vector<int64_t> shares_;  ///< Of each rank.
  int64_t most_samples_;
  std::vector<int64_t> lengths_;
};

/// Null unless the dataset's fields are packed.
std::shared_ptr<const Dealer> dealer_for(const Dataset& dataset, const Sampler& sampler,
                                         const BatchShard& shard, int64_t steps);

}  // namespace tutti
