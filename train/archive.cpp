#include "train/archive.h"

#include <fmt/core.h>

#include "train/agreement.h"
#include "train/export.h"
#include "train/imported.h"
#include "train/job_options.h"
#include "train/preview.h"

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
  if (!resumed_) return;
  Monitor monitor = job.monitor();
  monitor.restore(resumed_->counters);
  // What was best by another metric, or is not to be exported any more, is dropped.
  if (job.config["checkpoint"]["export"].is("best") && monitor.best())
    best_ = resumed_->groups["best"];
}

void Archive::check_resumable(const Setting& earlier) const {
  Facts before = resumed_->settings;
  if (!earlier.is_null()) before.merge(defining_job_settings(earlier));
  const std::string place = folder_.path().string();
  const std::string changes = differences(before, "before", job_.identity(), "now");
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

bool Archive::has_results() const {
  return resumed_ && std::filesystem::exists(folder_.summary()) &&
         std::filesystem::exists(folder_.model());
}

void Archive::begin() {
  std::filesystem::remove(folder_.summary());
  folder_.write_config(config_text_);
  if (!job_.indexes.empty()) write_file_atomically(folder_.data_index(), job_.indexes.serialize());
  for (const auto& earlier : {folder_.skipped_samples(), folder_.times(), folder_.confusion()}) {
    if (!resumed_) std::filesystem::remove(earlier);
  }
  const ImportedModel* imported = as_imported(job_.task->model());
  if (imported != nullptr && !(resumed_ && std::filesystem::exists(folder_.imported_model()))) {
    write_model(imported->original(), folder_.imported_model());
  }
  const auto step = resumed_ ? std::optional(resumed_->step) : std::nullopt;
  metrics_.emplace(folder_.metrics(), step);
  if (job_.config["log"]["tensorboard"].flag()) {
    events_.emplace(folder_.tensorboard(), step);
    events_->add_text(step.value_or(0), "config", config_text_);
  }
  resumed_.reset();
  if (!step && job_.training.source().is_pixels) write_inputs();
}

void Archive::write_inputs() const {
  constexpr int kImages = 16;
  try {
    write_sample(0, {".png", preview_png(job_, kImages)});
  } catch (const InputError&) {
    return;  // The first step meets the same sample, and reports it.
  }
}

void Archive::log(int64_t step, std::string_view split, const Record& record) const {
  metrics_->write(step, record);
  if (!events_) return;
  for (const auto& [key, value] : record.numbers())
    events_->add_scalar(step, fmt::format("{}/{}", split, key), value);
}

void Archive::keep_best() {
  for (const Variable& variable : job_.task->model().state())
    best_[variable.name()] = variable.data().to(cpu_backend()).clone();
}

void Archive::write_sample(int64_t step, const Sample& sample) const {
  std::error_code shows_when_writing;
  std::filesystem::create_directory(folder_.samples(), shows_when_writing);
  remove_partial_files(folder_.samples());
  write_file_atomically(folder_.samples() / fmt::format("step-{:06}{}", step, sample.extension),
                        sample.content);
  if (!events_) return;
  if (sample.extension == ".png") {
    events_->add_image(step, step == 0 ? "inputs" : "samples", sample.content);
  } else {
    events_->add_text(step, "samples", sample.content);
  }
}

void Archive::save(int64_t step, int world_size, Counters counters,
                   std::map<std::string, NamedTensors> groups, bool waits) {
  if (saving_.valid()) saving_.get();
  for (auto& [group, tensors] : groups) {
    for (auto& [name, tensor] : tensors) tensor = waits ? tensor : tensor.clone();
  }
  if (has_best()) groups["best"] = best_;
  Checkpoint checkpoint{.step = step,
                        .samples = job_.sampler.samples_before(step),
                        .world_size = world_size,
                        .config = config_text_,
                        .settings = job_.identity(),
                        .fields = job_.training.fields(),
                        .preparation = job_.preparation,
                        .counters = std::move(counters),
                        .groups = std::move(groups)};
  const int64_t keep = job_.config["checkpoint"]["keep"].integer();
  saving_ = std::async(std::launch::async, [this, keep, whole = std::move(checkpoint)]() mutable {
    metrics_->sync();
    save_checkpoint(folder_.checkpoints(), std::exchange(whole, {}), keep);
  });
  if (waits) saving_.get();
}

void Archive::check_saving() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    saving_.get();
}

void Archive::finish(int64_t step, const Record& summary) const {
  if (has_best()) {
    for (const Variable& variable : job_.task->model().state())
      variable.assign(best_.at(variable.name()));
  }
  export_model(*job_.task, job_.config, job_.preparation, step, folder_.model());
  folder_.write_summary(summary);
}

}  // namespace tutti
