#pragma once

// The index table that drives the CPU's max and average pooling kernels, forward and backward.

#include "core/graph/op.h"

namespace tutti::cpu {

/// For each spatial position that a pool or its gradient writes, the positions that it reads.
struct PoolingPlan {
  /// An average's gradient is an average too, with the pairs reversed.
  enum class Kind : uint8_t { average, maximum, maximum_gradient };

  explicit PoolingPlan(const Call& call);

  int64_t written_positions() const { return std::ssize(starts) - 1; }
  std::span<const int32_t> partners_of(int32_t position) const {
    return {partners.data() + starts[position], partners.data() + starts[position + 1]};
  }

  Kind kind = Kind::average;
  int64_t channels;
  float scale;
  std::vector<size_t> starts;
  std::vector<int32_t> partners;
  // Positions are read roughly in order, so each one written prefetches its `share` of the floats
  // that lie `lead` ahead.
  int64_t share;
  int64_t lead;
};

}  // namespace tutti::cpu
