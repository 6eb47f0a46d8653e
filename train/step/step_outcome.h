#pragma once

// What the host learns of a step, one step after it was enqueued.

#include "core/base/stopwatch.h"
#include "core/graph/variable.h"
#include "io/checkpoint/run_state.h"

namespace tutti {

/// What one step took of this rank. On a device, all waiting for it counts as computing.
struct StepCost {
  double seconds = 0;
  double data_seconds = 0;     ///< Of those, waiting for batches.
  double network_seconds = 0;  ///< And for other ranks.
  int64_t bytes_sent = 0;
};

/// What a rank asks of all ranks: to save a checkpoint, to meet the next membership of an elastic
/// job, or to save and stop.
enum class StopRequest : uint8_t { none, save, regroup, stop };

/// The result of one step. It is the same on all ranks, or if `is_local`, on those of a replica.
struct StepOutcome {
  int64_t step = 0;  ///< From 0.
  double learning_rate = 0;
  bool is_local = false;
  std::vector<LossTotal> losses;  ///< Of each objective.
  double gradient_norm = 0;       ///< Before clipping.
  bool is_skipped = false;        ///< Whether any objective's update was.
  bool is_overflow = false;       ///< Skipped only because a loss scale was too high.
  StopRequest stop_request = StopRequest::none;  ///< The strongest of any rank.
  Variable non_finite;  ///< The parameter nearest the loss whose gradient is not finite.
  StepCost cost;
  /// On a device, this is only when the host heard of it.
  Clock::time_point ended;
};

}  // namespace tutti
