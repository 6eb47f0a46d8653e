#include "train/plan_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "train/imported.h"

namespace tutti {

void report_plan(const Job& job, const TrainStep& step, int ranks, Reporter& reporter) {
  const int64_t batch = job.sampler.batch_size(0);
  const Share last = job.share(ranks - 1, ranks);
  const int64_t largest = job.micro_batch_size(ranks);
  const int64_t smallest = micro_batch_slice(batch, last, last.micro_batches - 1).size;
  const std::string micro_batch =
      smallest == largest ? std::to_string(largest) : fmt::format("{} to {}", smallest, largest);
  reporter.say(fmt::format(
      "batch {} = {} x {} x {} (ranks x accumulate x micro-batch); {} steps, {} an epoch", batch,
      ranks, last.micro_batches, micro_batch, job.steps, job.sampler.steps_per_epoch()));
  for (const std::string& warning : job.warnings) reporter.warn(warning);
  if (const ImportedModel* imported = as_imported(job.task->model())) {
    for (const std::string& warning : imported->warnings()) reporter.warn(warning);
  }

  constexpr int64_t kLeastForBatchNorm = 8;
  const bool is_full = !job.sync.fragments;
  int64_t seen = smallest;
  if (job.sync.has_global_batch_norm) {
    // A node's ranks are not known here, so such a group counts as the whole job.
    const Setting& group = job.sync.settings["group"];
    seen = batch * (is_full || group.is("node") ? ranks : group.integer()) / ranks /
           last.micro_batches;
  }
  if (std::ranges::any_of(step.descents(), &Descent::uses_batch_statistics) &&
      seen < kLeastForBatchNorm) {
    reporter.warn(
        fmt::format("batch norm sees only {} samples at a time, so its statistics are noisy; raise "
                    "train.batch_size, or use fewer ranks or micro-batches{}",
                    job.sync.has_global_batch_norm ? std::to_string(seen) : micro_batch,
                    is_full && !job.sync.has_global_batch_norm ? ", or set sync.batch_norm" : ""));
  }
  std::vector<std::string> names;
  for (const Descent& descent : step.descents()) {
    for (const Variable& parameter : descent.unreached()) names.push_back(parameter.name());
  }
  if (!names.empty()) {
    reporter.warn(fmt::format("the loss does not depend on '{}', which will not train",
                              fmt::join(names, "', '")));
  }
}

}  // namespace tutti
