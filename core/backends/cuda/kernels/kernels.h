#pragma once

// A generated kernel for every primitive, type and layout. Pooling alone needs channels last.

#include "core/backends/cuda/kernels/source.h"

namespace tutti::cuda {

/// The launches that compute a call, in order. Each has the same parameters.
struct Recipe {
  std::vector<Stage> stages;
  size_t workspace_bytes = 0;
  /// Whether its blocks count their arrivals, in device memory that is zero before and after.
  bool uses_counters = false;
  /// Whether the first stage is `write_copy`, which a result that aliases its operand can skip.
  bool starts_with_copy = false;
};

/// `deterministic` rules out atomic sums.
Recipe recipe_for(const Call& call, bool deterministic);

Recipe write(const op::Fused& fused, const Call& call);
Recipe write(const op::FusedGroup& group, const Call& call);
/// A copy of the call's first input to its first output.
Stage write_copy(const Call& call);

Recipe write(const op::Iota& iota, const Call& call);
Recipe write(const op::RandomBits& bits, const Call& call);
Recipe write(const op::Gather& gather, const Call& call);
Recipe write(const op::Scatter& scatter, const Call& call, bool deterministic);
Recipe write(const op::ArgReduce& reduce, const Call& call);
Recipe write(const op::CumulativeSum& sum, const Call& call);
Recipe write(const op::ArgSort& sort, const Call& call);
Recipe write(const op::Largest& largest, const Call& call);

Recipe write(const op::Pool& pool, const Call& call);
Recipe write(const op::PoolGrad& grad, const Call& call);

// Plain loops, for what cuBLASLt and cuDNN do not take.
Recipe write(const op::MatMul& matmul, const Call& call);
Recipe write(const op::Conv& conv, const Call& call);
Recipe write(const op::ConvInputGrad& grad, const Call& call);
Recipe write(const op::ConvWeightGrad& grad, const Call& call);

}  // namespace tutti::cuda
