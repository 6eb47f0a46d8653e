#pragma once

#include "core/compile/bind_kernels.h"

namespace tutti {

/// Consecutive steps that a back end can capture together, or that the host must launch itself.
struct Stretch {
  std::span<const Step> steps;
  bool can_be_captured = false;
};

/// Cuts a program at the call-outs that cannot be captured. A capture cannot leave work under way,
/// so the start of a call-out and its await lie in the same one, or both in none.
std::vector<Stretch> stretches_of(const Graph& graph, std::span<const Step> steps);

}  // namespace tutti
