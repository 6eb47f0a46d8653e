#pragma once

// Decides which parts of a program can be captured as CUDA graphs.

#include "core/compile/bind_kernels.h"

namespace tutti {

/// Consecutive steps that a back end can capture together, or that the host must launch itself.
struct CaptureSegment {
  std::span<const Step> steps;
  bool can_be_captured = false;
};

/// Cuts a program at the call-outs that cannot be captured. A capture cannot leave work in flight,
/// so the start of a call-out and its await are in the same one, or both in none.
std::vector<CaptureSegment> capture_segments(const Graph& graph, std::span<const Step> steps);

}  // namespace tutti
