#include "core/backends/cuda/kernels/loop_plan.h"

#include <bit>
#include <numeric>

#include "core/backends/cuda/kernels/source.h"

namespace tutti::cuda {
namespace {

/// Eight packs of 16 bytes fill a cache line.
constexpr int64_t kFewestNeighbours = 8;
/// Splitting a row among blocks pays only once each thread would take more iterations than this...
constexpr int64_t kMostTurns = 32;
/// ...and a further block, only if its threads take this many.
constexpr int64_t kFewestTurns = 8;
constexpr int64_t kLongestBatch = 4;
/// A quarter of the registers that a thread can have.
constexpr int64_t kBatchBytes = 256;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

const Operand& operand_of(const Call& call, size_t i) {
  return i < call.inputs.size() ? call.inputs[i] : call.outputs[i - call.inputs.size()];
}

/// As many elements as fill one access of the narrowest operand that is contiguous.
int64_t width_along(const LoopNest::Level& level, const Call& call) {
  // More than eight at a time would cost too many registers.
  int64_t width = 1;
  for (size_t i = 0; i < call.inputs.size() + call.outputs.size(); ++i) {
    const auto fill =
        static_cast<int64_t>(kOperandAlignment / size_of(operand_of(call, i).type.dtype));
    if (level.strides[i] == 1) width = std::clamp<int64_t>(fill, width, 8);
  }
  return std::gcd(level.size, width);
}

int64_t longest_batch(const LoopPlan& plan, const Call& call) {
  int64_t bytes = 1;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (plan.is_streamed(i))
      bytes += plan.width_of(i) * static_cast<int64_t>(size_of(call.inputs[i].type.dtype));
  }
  return std::clamp<int64_t>(kBatchBytes / bytes, 1, kLongestBatch);
}

}  // namespace

bool LoopPlan::moves(size_t operand, const Axes& along) const {
  return std::ranges::any_of(along, [&](int level) { return levels[level].strides[operand] != 0; });
}

LoopPlan plan_loop(const Call& call) {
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
  const bool has_passes = std::get<op::Fused>(call.op).pass_count() > 1;
  plan.batch = longest_batch(plan, call);
  const auto stays_resident = [&](int64_t lanes) {
    return plan.reduced_packs <= lanes * plan.batch;
  };
  while (plan.lanes > fewest_lanes && plan.kept_packs * plan.lanes >= 2 * kBusyBlocks * kThreads &&
         (!has_passes || stays_resident(plan.lanes / 2))) {
    plan.lanes /= 2;
  }
  plan.is_resident = has_passes && stays_resident(plan.lanes);
  plan.batch = std::clamp<int64_t>(ceil_div(plan.reduced_packs, plan.lanes), 1, plan.batch);

  const int64_t turns = plan.reduced_packs / plan.lanes;
  if (!has_passes && turns > kMostTurns) {
    // Rounding up could leave a few blocks to run alone, after all the others.
    plan.parts = std::clamp<int64_t>(kBusyBlocks / plan.blocks(), 1, turns / kFewestTurns);
  }
  return plan;
}

}  // namespace tutti::cuda
