#include "core/backends/cuda/kernels/loop_plan.h"

#include <bit>
#include <numeric>

#include "core/backends/cuda/kernels/source.h"

namespace tutti::cuda {
namespace {

/// Enough to keep a large GPU's memory busy: four on each of 128 multiprocessors.
constexpr int64_t kBusyBlocks = 512;
/// Eight packs of 16 bytes fill a cache line.
constexpr int64_t kFewestNeighbours = 8;
/// A second launch pays only once each thread would take more iterations than this...
constexpr int64_t kMostTurns = 32;
/// ...and a further block, only if its threads take this many.
constexpr int64_t kFewestTurns = 8;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

/// As many elements as fill one access of the widest operand that is contiguous.
int64_t width_along(const LoopNest::Level& level, const Call& call) {
  size_t widest = 0;
  for (size_t i = 0; i < level.strides.size(); ++i) {
    const size_t inputs = call.inputs.size();
    const Operand& operand = i < inputs ? call.inputs[i] : call.outputs[i - inputs];
    if (level.strides[i] == 1) widest = std::max(widest, size_of(operand.type.dtype));
  }
  // More than eight at a time would cost too many registers.
  return widest == 0 ? 1 : std::gcd(level.size, std::min<int64_t>(kOperandAlignment / widest, 8));
}

}  // namespace

LoopPlan plan_loop(const Call& call, bool may_split) {
  LoopPlan plan{loop_nest(call).levels};
  if (plan.levels.empty()) return plan;
  for (int i = 0; i < std::ssize(plan.levels); ++i) {
    const LoopNest::Level& level = plan.levels[i];
    (level.is_reduced ? plan.reduced : plan.kept).push_back(i);
    (level.is_reduced ? plan.reduced_packs : plan.kept_packs) *= level.size;
  }
  plan.is_along_rows = plan.levels.back().is_reduced;
  plan.width = width_along(plan.levels.back(), call);
  plan.kept_packs /= plan.kept_width();
  plan.reduced_packs /= plan.reduced_width();

  // Neighbouring threads read neighbouring packs. Beyond that, a pack has as few lanes as keep the
  // GPU busy, since combining their results takes time.
  const int64_t neighbours =
      plan.is_along_rows ? 1 : std::min(power_of_two_from(plan.kept_packs), kFewestNeighbours);
  const int64_t fewest_lanes = plan.is_along_rows ? kWarp : 1;
  plan.lanes = std::min(kThreads / neighbours, power_of_two_from(plan.reduced_packs));
  while (plan.lanes > fewest_lanes && plan.kept_packs * plan.lanes >= 2 * kBusyBlocks * kThreads) {
    plan.lanes /= 2;
  }

  const int64_t turns = plan.reduced_packs / plan.lanes;
  if (may_split && turns > kMostTurns) {
    const int64_t blocks = ceil_div(plan.kept_packs, kThreads / plan.lanes);
    plan.parts = std::min(ceil_div(kBusyBlocks, blocks), turns / kFewestTurns);
  }
  return plan;
}

}  // namespace tutti::cuda
