#include "train/archive.h"

#include <fmt/core.h>

#include "io/run_history.h"
#include "train/agreement.h"
#include "train/divergence.h"
#include "train/export.h"
#include "train/imported.h"
#include "train/job_options.h"
#include "train/preview.h"

namespace tutti {

std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step) {
  CheckpointSearch search = newest_sound_checkpoint(folder, last_step);
  for (const CheckpointSearch::Skipped& skipped : search.skipped) {
    reporter.warn(fmt::format("skipping {}: {}", skipped.path.filename().string(), skipped.reason));
  }
  if (!search.checkpoint && !search.skipped.empty()) {
    throw InputError(fmt::format(
        "every checkpoint in {} is damaged; restore one, or set another 'output' to start again",
        shown(folder)));
  }
  return std::move(search.checkpoint);
}

Archive::Archive(const Job& job, std::string config_text, const Reread& reread, Reporter& reporter)
    : job_(job),
      config_text_(std::move(config_text)),
      reporter_(reporter),
      folder_(job.config["output"].path()) {
  folder_.claim();
  resumed_ = find_checkpoint(folder_.checkpoints(), reporter);
  checkpoints_.emplace(folder_.checkpoints(), job.config["checkpoint"]["keep"].integer());
  const std::optional<int64_t> healthy_step = read_divergence(folder_);
  has_diverged_ = healthy_step.has_value();
  if (!resumed_) {
    if (!exists(folder_.model()) && !exists(folder_.summary())) return;
    throw InputError(
        fmt::format("{} holds the results of a run, but no checkpoint to go on from; set another "
                    "'output', or remove the folder to train anew",
                    folder_.path().string()));
  }

  // With the same settings, going back would only repeat the steps that led there.
  goes_back_ = has_diverged_ && settings_before(reread) != job.identity();
  if (goes_back_ && resumed_->step > *healthy_step) {
    resumed_.reset();
    resumed_ = find_checkpoint(folder_.checkpoints(), reporter, *healthy_step);
    if (!resumed_) return;
  }
  refuse_other_run(settings_before(reread));

  Monitor monitor = job.monitor();
  monitor.restore(resumed_->counters);
  if (auto best = resumed_->groups.find("best"); best != resumed_->groups.end() && monitor.best())
    best_ = std::move(resumed_->groups.extract(best).mapped());
}

Facts Archive::settings_before(const Reread& reread) const {
  Facts before = resumed_->settings;
  if (const Setting earlier = reread(resumed_->config); !earlier.is_null())
    before.merge(defining_job_settings(earlier));
  return before;
}

void Archive::refuse_other_run(Facts before) const {
  Facts now = job_.identity();
  if (has_diverged_) {
    for (Facts* facts : {&before, &now})
      std::erase_if(*facts, [](const auto& fact) { return is_remedy_for_divergence(fact.first); });
  }
  const std::string place = folder_.path().string();
  const std::string changes = differences(before, "before", now, "now");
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

bool Archive::has_other_export() const {
  const int64_t wanted = has_best() && exports_best(job_.config)
                             ? Monitor::best_step(resumed_->counters)
                             : resumed_->step;
  return read_exported_step(folder_).value_or(wanted) != wanted;
}

/// The weights were best by another metric or test, so later checkpoints will not carry them.
void Archive::set_best_aside() {
  Checkpoint best = *resumed_;
  best.step = Monitor::best_step(best.counters);
  best.samples = job_.sampler.samples_before(best.step);
  best.groups = {{"model", resumed_->groups.at("best")}};
  reporter_.say(fmt::format(
      "the evaluation has changed, so the search for the best weights starts afresh; those of step "
      "{} are kept in {}",
      best.step, shown(checkpoints_->save_aside(best, "best"))));
}

void Archive::begin() {
  folder_.require_held();
  data_guard_.emplace(folder_, job_.training, job_.evaluation ? &*job_.evaluation : nullptr,
                      resumed_.has_value());
  folder_.withdraw_summary();
  if (resumed_ && resumed_->groups.contains("best")) set_best_aside();
  if (goes_back_) {
    checkpoints_->set_aside_after(resumed_ ? resumed_->step : 0, "diverged");
    reporter_.say(fmt::format("the run had diverged, so it goes back to {} with the new settings",
                              resumed_ ? fmt::format("step {}", resumed_->step) : "the start"));
  }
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
  if (!step && job_.config["log"]["inputs"].flag() && job_.training.source().is_pixels)
    write_inputs();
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

void Archive::restore_best() const {
  for (const Variable& variable : job_.task->model().state())
    variable.assign(best_.at(variable.name()));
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

void Archive::save(int64_t step, int64_t healthy_step, int world_size, Counters counters,
                   std::map<std::string, NamedTensors> groups, bool waits) {
  if (saving_.valid()) saving_.get();
  data_guard_->require_unchanged();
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
  saving_ =
      std::async(std::launch::async, [this, healthy_step, whole = std::move(checkpoint)]() mutable {
        folder_.require_held();
        metrics_->sync();
        data_guard_->write_record();
        checkpoints_->save(std::exchange(whole, {}), healthy_step);
        std::error_code ignored;
        if (std::exchange(has_diverged_, false))
          std::filesystem::remove(folder_.divergence(), ignored);
      });
  if (waits) saving_.get();
}

void Archive::check_saving() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    saving_.get();
  folder_.require_held(/*is_cached=*/true);
}

void Archive::record_divergence(int64_t healthy_step) {
  if (saving_.valid()) saving_.get();
  folder_.require_held();
  write_divergence(folder_, healthy_step);
}

void Archive::finish(int64_t step, const Record& summary) const {
  folder_.require_held();
  export_model(*job_.task, job_.config, job_.preparation, step, folder_.model());
  folder_.write_summary(summary);
}

}  // namespace tutti
