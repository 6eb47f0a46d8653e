#include "train/archive.h"

#include <fmt/core.h>

#include "train/agreement.h"
#include "train/export.h"

namespace tutti {

std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter) {
  CheckpointSearch search = newest_sound_checkpoint(folder);
  for (const CheckpointSearch::Skipped& skipped : search.skipped) {
    reporter.warn(fmt::format("skipping {}: {}", skipped.path.filename().string(), skipped.reason));
  }
  if (!search.checkpoint && !search.skipped.empty()) {
    throw InputError(fmt::format(
        "every checkpoint in {} is damaged; restore one, or remove that folder to start again",
        folder.string()));
  }
  return std::move(search.checkpoint);
}

Archive::Archive(const Job& job, std::string config_text, Reporter& reporter)
    : job_(job), config_text_(std::move(config_text)), folder_(job.config["output"].path()) {
  folder_.claim();
  resumed_ = find_checkpoint(folder_.checkpoints(), reporter);
  if (resumed_) check_resumable();
}

void Archive::check_resumable() const {
  const std::string place = folder_.path().string();
  const std::string changes = differences(resumed_->settings, "before", job_.identity(), "now");
  if (!changes.empty()) {
    throw InputError(
        fmt::format("{} holds a run that was trained with other settings. Change them back to "
                    "resume it, or set another 'output':{}",
                    place, changes));
  }
  if (resumed_->step > job_.steps) {
    throw InputError(
        fmt::format("{} holds a run of {} steps, which is more than the {} asked for; raise "
                    "train.epochs or train.steps, or set another 'output'",
                    place, resumed_->step, job_.steps));
  }
}

bool Archive::is_finished() const {
  return resumed_ && resumed_->step == job_.steps && std::filesystem::exists(folder_.summary()) &&
         std::filesystem::exists(folder_.model());
}

void Archive::begin() {
  std::filesystem::remove(folder_.summary());
  folder_.write_config(config_text_);
  metrics_.emplace(folder_.metrics(), resumed_ ? std::optional(resumed_->step) : std::nullopt);
  resumed_.reset();
}

void Archive::save(int64_t step, int world_size, const Ledger& ledger,
                   std::map<std::string, NamedTensors> groups) const {
  Checkpoint checkpoint{.step = step,
                        .samples = job_.sampler.samples_before(step),
                        .world_size = world_size,
                        .config = config_text_,
                        .settings = job_.identity(),
                        .counters = ledger.counters(),
                        .groups = std::move(groups)};
  for (const Field& field : job_.training.inputs())
    checkpoint.inputs.push_back({field.name, field.type});
  metrics_->sync();
  save_checkpoint(folder_.checkpoints(), checkpoint, job_.config["checkpoint"]["keep"].integer());
}

void Archive::finish(const Record& summary) const {
  export_model(job_.task.model(), input_types(job_.task.fields()), job_.config, job_.steps,
               folder_.model());
  folder_.write_summary(summary);
}

}  // namespace tutti
