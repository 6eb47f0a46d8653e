#include "train/planning/memory_shortage.h"

#include <fmt/core.h>

#include <algorithm>

#include "train/step/train_step.h"

namespace tutti {
namespace {

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

/// What a step takes of the device's free memory, or nothing if not even its state fits.
std::optional<size_t> need_of(const StepPlan& plan, const Topology& topology, Backend& backend) {
  const size_t free_before = backend.free_memory().value_or(0);
  std::optional<size_t> need;
  try {
    const auto arena = std::make_shared<Arena>(backend);
    TrainStep step(plan, topology, arena);
    step.prepare();
    const size_t state = free_before - std::min(free_before, backend.free_memory().value_or(0));
    need = state + arena->size() + upload_bytes(plan, topology.world().size());
  } catch (const OutOfMemoryError&) {
    need = std::nullopt;
  }
  plan.task.model().move_to(cpu_backend());
  return need;
}

StepPlan with_accumulation(StepPlan plan, int64_t micro_batches) {
  plan.config.micro_batches = static_cast<int>(micro_batches);
  return plan;
}

std::optional<int64_t> accumulation_that_fits(const StepPlan& plan, const Topology& topology,
                                              Backend& backend, size_t free) {
  const auto fits = [&](int64_t micro_batches) {
    const auto need = need_of(with_accumulation(plan, micro_batches), topology, backend);
    // Captures, libraries and other shapes take a little more once training runs.
    return need && *need + (*need / 16) <= free;
  };
  int64_t too_few = plan.config.micro_batches;
  int64_t enough = ceil_div(plan.sampler.batch_size(0), topology.world().size());
  if (enough <= too_few || !fits(enough)) return std::nullopt;
  while (enough - too_few > 1) {
    // The answer is usually small, and each guess compiles a step.
    const int64_t guess = std::min(2 * too_few, (too_few + enough) / 2);
    (fits(guess) ? enough : too_few) = guess;
  }
  return enough;
}

}  // namespace

size_t upload_bytes(const StepPlan& plan, int ranks) {
  size_t bytes = 0;
  for (const TensorType& type : plan.task.argument_types(plan.micro_batch_size(ranks)))
    bytes += type.bytes();
  return 2 * bytes;  // One is copied while the other is used.
}

std::string explain_memory_shortage(const StepPlan& plan, const Topology& topology,
                                    Backend& backend) {
  plan.task.model().move_to(cpu_backend());
  const size_t free = backend.free_memory().value_or(0);
  const std::optional<size_t> need = need_of(plan, topology, backend);
  if (!need) {
    return fmt::format(
        "{} has too little memory: the model and its training state alone need more than the "
        "{:.1f} MiB that are free, so no train.accumulate would fit; use a smaller model, or "
        "sync.shard_optimizer on more ranks",
        backend.name(), mebibytes(free));
  }
  const std::optional<int64_t> fitting = accumulation_that_fits(plan, topology, backend, free);
  return fmt::format(
      "{} has too little memory: a step needs {:.1f} MiB and {:.1f} MiB are free; {}",
      backend.name(), mebibytes(*need), mebibytes(free),
      fitting ? fmt::format("train.accumulate={} would fit", *fitting)
              : "no train.accumulate would fit, so use a smaller model or samples");
}

}  // namespace tutti
