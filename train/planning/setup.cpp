#include "train/planning/setup.h"

#include <fmt/format.h>

#include <algorithm>

#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/files/file.h"
#include "models/adapters/frozen_weights.h"
#include "train/loading/pretrained.h"

namespace tutti {
namespace {

std::vector<int64_t> first_ranks(Communicator& communicator, const std::vector<int64_t>& own) {
  const Tensor received = broadcast(communicator, Tensor::from({std::ssize(own)}, own)).wait();
  const std::span numbers = received.elements<const int64_t>();
  return {numbers.begin(), numbers.end()};
}

}  // namespace

bool load_pretrained(const Task& task, bool is_sharded, Communicator& communicator,
                     Reporter& reporter) {
  const Setting& file = task.model_settings()["weights"];
  const std::vector<std::string> stamps =
      all_gather(communicator, file.is_null() ? "" : file_stamp(file.path()));
  const bool are_alike = is_sharded && std::ranges::count(stamps, stamps[0]) == std::ssize(stamps);
  together(communicator, [&] {
    if (are_alike || communicator.rank() == 0)
      load_weights(task.model(), task.model_settings(), reporter);
  });
  return are_alike;
}

void encode_frozen_weights(const Task& task, Communicator& communicator) {
  const Module& model = task.model();
  std::vector<int64_t> codes;
  together(communicator, [&] {
    for (const auto& format : choose_weight_formats(model, task.model_settings()["frozen_type"]))
      codes.push_back(format ? static_cast<int64_t>(*format) : -1);
  });
  WeightFormats formats;
  for (const int64_t code : first_ranks(communicator, codes))
    formats.push_back(code < 0 ? std::nullopt : std::optional(static_cast<WeightFormat>(code)));
  encode_weights(model, formats);
}

MemoryBudget agreed_budget(MemoryBudget budget, int64_t device_bytes, Communicator& communicator) {
  const Tensor all = all_gather(communicator, Tensor::from<int64_t>({1}, {device_bytes})).wait();
  if (!budget.is_given) budget.bytes = std::ranges::min(all.elements<const int64_t>());
  return budget;
}

StepConfig agreed_step(const StepPlan& plan, const MemoryFit& fit, Communicator& communicator,
                       Reporter& reporter) {
  StepConfig step = plan.config;
  if (!fit.budget().leaves_choice(plan.sync)) return step;
  together(communicator, [&] {
    if (communicator.rank() == 0) step = fit.choose(plan);
  });
  const std::vector<int64_t> chosen = first_ranks(
      communicator, {step.micro_batches, step.recompute_segments, step.kept_weight_bytes});
  step.micro_batches = static_cast<int>(chosen[0]);
  step.recompute_segments = static_cast<int>(chosen[1]);
  step.kept_weight_bytes = chosen[2];
  if (fit.budget().may_accumulate || fit.budget().may_recompute) {
    reporter.say(
        fmt::format("the fastest plan that fits has train.accumulate={} and train.recompute={}",
                    step.micro_batches, recompute_setting(step.recompute_segments)));
  }
  return step;
}

void agree_on_tuning(const StepPlan& plan, const Cluster& cluster, Backend& backend,
                     Communicator& communicator) {
  std::string choices;
  together(communicator, [&] {
    if (communicator.rank() == 0)
      choices = backend.autotune([&] { estimate_step(plan, cluster, backend, {}); });
  });
  backend.adopt_tuning(broadcast(communicator, choices));
}

}  // namespace tutti
