#include "train/results.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "io/files/file.h"
#include "train/state/distributed_state.h"
#include "train/state/exporters.h"
#include "train/state/hf_exporters.h"

namespace tutti {
namespace {

/// For an earlier result that the user has added files to.
std::filesystem::path set_aside(const std::filesystem::path& folder, Reporter& reporter) {
  std::filesystem::path aside;
  for (int copy = 1; copy == 1 || exists(aside); ++copy)
    aside = fmt::format("{}.{}", folder.string(), copy);
  rename(folder, aside);
  reporter.say(fmt::format("{} has files of yours, so it is now {}", shown(folder), shown(aside)));
  create_directory(folder);
  keep_permissions(aside, folder);
  return aside;
}

}  // namespace

void export_result(const Job& job, const Checkpoint& checkpoint, const std::string& group,
                   int64_t step, const RunFolder& folder, Reporter& reporter) {
  folder.require_held();
  load_model(checkpoint, group, job.task->model());
  const std::filesystem::path file = folder.result_as(job.export_format);
  std::filesystem::path earlier;
  if (is_directory(file) && !is_empty(file) && !is_export(file))
    earlier = set_aside(file, reporter);
  exporters()
      .create(job.export_format)
      ->write({*job.task, job.config["loss"], job.preparation, step}, file);
  keep_permissions(earlier, file);
}

Json summary_of_results(const Job& job, const std::optional<Evaluation>& last,
                        const EarlyStoppingState& best, int64_t exported_step) {
  Json record;
  for (const auto& [set, remarks] : job.data_remarks()) {
    for (const Remark& remark : remarks) record["data"][set][remark.what] = remark.count;
  }
  if (last) record["eval"] = last->record();
  if (best.best_step) {
    record["best"] = {{"step", *best.best_step}};
    record["best"].update(best.best_metrics);
  }
  record["exported_step"] = exported_step;
  return record;
}

}  // namespace tutti
