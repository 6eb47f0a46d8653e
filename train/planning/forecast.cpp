#include "train/planning/forecast.h"

#include <algorithm>
#include <utility>

#include "train/step/train_step.h"

namespace tutti {
namespace {

/// The median of a few steps, after one that touches the memory.
Forecast time_steps(TrainStep& step, SimulatedNetwork& network) {
  constexpr size_t kLeastSteps = 4;
  constexpr size_t kMostSteps = 16;
  constexpr double kEnoughSeconds = 0.3;
  Loader loader = step.make_loader();
  const SimulatedNetwork wall_clock;
  std::vector<double> times;
  Forecast result;
  while (times.size() < kLeastSteps ||
         (times.size() < kMostSteps && wall_clock.now() < kEnoughSeconds)) {
    const double start = network.now();
    step.run({.step = 0}, loader);
    result.bytes_per_step = static_cast<double>(step.take_outcome().cost.bytes_sent);
    times.push_back(network.now() - start);
  }
  std::sort(times.begin() + 1, times.end());
  result.step_seconds = times[times.size() / 2];
  return result;
}

/// Adds the exchanges of one period in steady state, with the steps between them skipped over.
Forecast with_exchanges(Forecast alone, Fragments& fragments, int64_t period,
                        SimulatedNetwork& network, Backend& backend) {
  double start = 0;
  int64_t bytes = 0;
  fragments.begin();
  for (int64_t steps = 1; steps <= 3 * period; ++steps) {
    if (steps == (2 * period) + 1) {
      start = network.now();
      bytes = 0;
    }
    network.skip(alone.step_seconds);
    bytes += fragments.after_step(steps);
    backend.stream().synchronize();
  }
  const auto steps = static_cast<double>(period);
  return {(network.now() - start) / steps,
          alone.bytes_per_step + (static_cast<double>(bytes) / steps)};
}

}  // namespace

Forecast forecast(StepPlan plan, const Cluster& cluster, Backend& backend) {
  SimulatedNetwork network(cluster.link);
  const bool is_one_host = cluster.ranks_per_host >= cluster.ranks;
  const std::unique_ptr<Communicator> world =
      imaginary_job(cluster.ranks, &network, is_one_host ? 1 : cluster.ranks_per_host);
  const Topology topology(*world, plan.sync.group_labels(cluster.host_labels()),
                          plan.sync.shards_groups());
  const auto arena = std::make_shared<Arena>(backend);
  plan.sync.warmup_steps = 0;
  if (!plan.sync.has_local_steps()) {
    TrainStep step(plan, topology, arena);
    return time_steps(step, network);
  }

  // The steps are timed alone first, under a period that never ends.
  constexpr int64_t kLongestPeriod = 1 << 16;
  FragmentPlan real = *std::exchange(plan.sync.fragments, FragmentPlan{.period = INT32_MAX});
  real.period = std::min(real.period, kLongestPeriod);
  real.delay = std::min(real.delay, real.period);
  TrainStep step(plan, topology, arena);
  const Forecast alone = time_steps(step, network);
  Fragments fragments(stored_of(step.trained()), real, *plan.sync.codec, topology.copies(), arena);
  return with_exchanges(alone, fragments, real.period, network, backend);
}

}  // namespace tutti
