#include "train/state/checkpointer.h"

#include <fmt/core.h>
#include "autograd/model_source.h"
#include "io/run/run_history.h"

namespace tutti {
namespace {

/// Whether a rerun of a diverged run may change this setting.
bool is_remedy_for_divergence(std::string_view key) {
  return (key.starts_with("optimizer.") && !key.ends_with(".name")) ||
         key.starts_with("schedule.") || key == "train.clip_norm" || key == "train.precision";
}

}  // namespace

std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step) {
  CheckpointSearch search = newest_valid_checkpoint(folder, last_step);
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

Checkpointer::Checkpointer(CheckpointConfig config, const StepPlan& plan, RunDescription run,
                           Reporter& reporter)
    : config_(std::move(config)),
      plan_(plan),
      run_(std::move(run)),
      reporter_(reporter),
      folder_(config_.folder) {
  folder_.claim();
  resumed_ = find_checkpoint(folder_.checkpoints(), reporter);
  checkpoints_.emplace(folder_.checkpoints(), config_.keep);
  const std::optional<int64_t> healthy_step = read_divergence(folder_);
  has_diverged_ = healthy_step.has_value();
  if (!resumed_) {
    if (!folder_.has_exported_model() && !exists(folder_.summary())) return;
    throw InputError(
        fmt::format("{} holds the results of a run, but no checkpoint to go on from; set another "
                    "'output', or remove the folder to train anew",
                    folder_.path().string()));
  }

  // With the same settings, going back would only repeat the steps that led there.
  goes_back_ = has_diverged_ && identity_before() != run_.identity;
  if (goes_back_ && resumed_->step > *healthy_step) {
    resumed_.reset();
    resumed_ = find_checkpoint(folder_.checkpoints(), reporter, *healthy_step);
    if (!resumed_) return;
  }
  refuse_other_run();
  const EarlyStoppingState& earlier = resumed_->state.early_stopping;
  const auto best = resumed_->groups.find("best");
  if (best != resumed_->groups.end() && earlier.best_step &&
      run_.early_stopping.is_comparable(earlier))
    best_ = std::move(resumed_->groups.extract(best).mapped());
}

Facts Checkpointer::identity_before() const {
  Facts before = resumed_->settings;
  before.merge(run_.settings_of(resumed_->config));
  return before;
}

void Checkpointer::refuse_other_run() const {
  Facts before = identity_before();
  Facts now = run_.identity;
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
  if (resumed_->step > plan_.config.steps) {
    throw InputError(
        fmt::format("{} holds a run of {} steps, which is more than the {} asked for; raise "
                    "train.epochs or train.steps, or set another 'output'",
                    place, resumed_->step, plan_.config.steps));
  }
}

bool Checkpointer::has_results() const {
  return resumed_ && std::filesystem::exists(folder_.summary()) && folder_.has_exported_model();
}

bool Checkpointer::has_other_export() const {
  const int64_t wanted = has_best() && config_.exports_best
                             ? resumed_->state.early_stopping.best_step.value()
                             : resumed_->step;
  return read_exported_step(folder_).value_or(wanted) != wanted;
}

/// The weights were best by another metric or evaluation set, so later checkpoints will not carry
/// them.
void Checkpointer::set_best_aside() {
  Checkpoint best = *resumed_;
  best.step = best.state.early_stopping.best_step.value();
  best.samples = plan_.sampler.samples_before(best.step);
  best.groups = {{"model", resumed_->groups.at("best")}};
  reporter_.say(fmt::format(
      "the evaluation has changed, so the search for the best weights starts afresh; those of step "
      "{} are kept in {}",
      best.step, shown(checkpoints_->save_aside(best, "best"))));
}

void Checkpointer::begin() {
  folder_.require_held();
  data_guard_.emplace(folder_, plan_.data, run_.evaluation, resumed_.has_value());
  folder_.withdraw_summary();
  if (resumed_ && resumed_->groups.contains("best")) set_best_aside();
  if (goes_back_) {
    checkpoints_->set_aside_after(resumed_ ? resumed_->step : 0, "diverged");
    reporter_.say(fmt::format("the run had diverged, so it goes back to {} with the new settings",
                              resumed_ ? fmt::format("step {}", resumed_->step) : "the start"));
  }
  folder_.write_config(run_.config_text);
  if (!run_.indexes.empty()) write_file_atomically(folder_.data_index(), run_.indexes.serialize());
  for (const auto& earlier : {folder_.skipped_samples(), folder_.times(), folder_.confusion()}) {
    if (!resumed_) std::filesystem::remove(earlier);
  }
  const ModelSource& source = plan_.task.model().source();
  if (source.is_file() && !(resumed_ && exists(folder_.imported_model())))
    source.save_original(folder_.imported_model());
  resumed_.reset();
}

void Checkpointer::keep_best() {
  for (const Variable& variable : plan_.task.model().state())
    best_[variable.name()] = variable.data().to(cpu_backend()).clone();
}

void Checkpointer::restore_best() const {
  for (const Variable& variable : plan_.task.model().state())
    variable.assign(best_.at(variable.name()));
}

void Checkpointer::save(Snapshot snapshot, bool waits, std::function<void()> sync_logs) {
  if (saving_.valid()) saving_.get();
  data_guard_->require_unchanged();
  for (auto& [group, tensors] : snapshot.groups) {
    for (auto& [name, tensor] : tensors) tensor = waits ? tensor : tensor.clone();
  }
  if (has_best()) snapshot.groups["best"] = best_;
  Checkpoint checkpoint{.step = snapshot.step,
                        .samples = plan_.sampler.samples_before(snapshot.step),
                        .world_size = snapshot.world_size,
                        .config = run_.config_text,
                        .settings = run_.identity,
                        .fields = plan_.data.fields(),
                        .preparation = run_.preparation,
                        .state = std::move(snapshot.state),
                        .groups = std::move(snapshot.groups)};
  auto write = [this, sync = std::move(sync_logs), whole = std::move(checkpoint)]() mutable {
    folder_.require_held();
    sync();
    data_guard_->write_record();
    const int64_t healthy_step = whole.state.divergence.healthy_step;
    checkpoints_->save(std::exchange(whole, {}), healthy_step);
    std::error_code ignored;
    if (std::exchange(has_diverged_, false)) std::filesystem::remove(folder_.divergence(), ignored);
  };
  saving_ = std::async(std::launch::async, std::move(write));
  if (waits) saving_.get();
}

void Checkpointer::check_saving() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    saving_.get();
  folder_.require_held(/*is_cached=*/true);
}

void Checkpointer::record_divergence(int64_t healthy_step) {
  if (saving_.valid()) saving_.get();
  folder_.require_held();
  write_divergence(folder_, healthy_step);
}

}  // namespace tutti
