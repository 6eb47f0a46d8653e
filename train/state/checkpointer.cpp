#include "train/state/checkpointer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>
#include "autograd/model_source.h"
#include "dist/collectives.h"
#include "io/run/run_history.h"
#include "train/loading/pretrained.h"

namespace tutti {
namespace {

constexpr const char* kWeightsContent = "the content of model.weights";

/// Whether a rerun of a diverged run may change this setting.
bool is_remedy_for_divergence(std::string_view key) {
  return (key.starts_with("optimizer.") && !key.ends_with(".name")) ||
         key.starts_with("schedule.") || key == "train.clip_norm" || key == "train.precision";
}

void naming_failed_save(int64_t step, const std::function<void()>& work) {
  const auto message = [step](const std::exception& cause) {
    return fmt::format("saving the checkpoint of step {} failed: {}. Earlier ones are intact", step,
                       cause.what());
  };
  try {
    work();
  } catch (const JobError& shared) {
    throw JobError(message(shared), shared.status());
  } catch (const std::runtime_error& own) {
    throw IoError(message(own));
  }
}

}  // namespace

std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder, Reporter& reporter,
                                          int64_t last_step, const Verifier& verify) {
  CheckpointSearch search = newest_valid_checkpoint(folder, last_step, verify);
  for (const CheckpointSearch::Skipped& skipped : search.skipped) {
    reporter.warn(fmt::format("skipping {}: {}", skipped.path.filename().string(), skipped.reason));
  }
  if (search.checkpoint && !search.checkpoint->damage_to_best.empty()) {
    reporter.warn(fmt::format("the best weights are lost, and the latest take their place: {}",
                              search.checkpoint->damage_to_best));
  }
  if (!search.checkpoint && !search.skipped.empty()) {
    throw InputError(fmt::format(
        "every checkpoint in {} is damaged; restore one, or set another 'output' to start again",
        shown(folder)));
  }
  return std::move(search.checkpoint);
}

Checkpointer::Checkpointer(CheckpointConfig config, RunFolder folder, const StepPlan& plan,
                           RunDescription run, Communicator& communicator, Reporter& reporter)
    : config_(std::move(config)),
      plan_(plan),
      run_(std::move(run)),
      communicator_(&communicator),
      reporter_(reporter),
      folder_(std::move(folder)) {}

const ResumePoint& Checkpointer::claim() {
  Communicator& communicator = *communicator_;
  on_first_rank([&] {
    if (plan_.task.model_settings()["name"].is("hf")) folder_.refuse_foreign_folders();
    folder_.claim();
  });
  files().with_verifier([this](const Verifier& verify) { find_start(verify); });

  const std::vector<int64_t> own{start_.step, start_.has_results ? 1 : 0,
                                 start_.has_other_export ? 1 : 0, start_.has_best ? 1 : 0};
  const Tensor received = broadcast(communicator, Tensor::from({std::ssize(own)}, own)).wait();
  const std::span first = received.elements<const int64_t>();
  start_ = {first[0], first[1] != 0, first[2] != 0, first[3] != 0,
            parse_run_state(broadcast(communicator, serialize(start_.state)))};
  if (start_.step > 0) resumed_ = open_latest();
  return start_;
}

void Checkpointer::require_same_data() const {
  on_first_rank([&] { std::ignore = DataGuard(folder_, plan_.data, nullptr, /*resumes=*/true); });
}

RankFiles& Checkpointer::files() {
  return files_ ? *files_ : files_.emplace(*communicator_, folder_.checkpoints().parent_path());
}

std::optional<Checkpoint> Checkpointer::open_latest() {
  // What a run resumed from may have best weights that are damaged.
  return files().open(latest_, /*opens_best=*/start_.has_best || saved_step_ > start_.step);
}

void Checkpointer::on_first_rank(const std::function<void()>& work) const {
  together(*communicator_, [&] {
    if (communicator_->rank() == 0) work();
  });
}

void Checkpointer::find_start(const Verifier& verify) {
  resumed_ = find_checkpoint(folder_.checkpoints(), reporter_, INT64_MAX, verify);
  checkpoints_.emplace(folder_.checkpoints(), config_.keep);
  const std::optional<Divergence> divergence = read_divergence(folder_);
  has_diverged_ = divergence.has_value();
  // Only rank 0 of a new run needs that file, so a run goes on without it, but not with another.
  if (const auto content = fingerprint_of_weights(plan_.task.model_settings())) {
    run_.identity[kWeightsContent] = *content;
  } else if (resumed_ && resumed_->settings.contains(kWeightsContent)) {
    run_.identity[kWeightsContent] = resumed_->settings.at(kWeightsContent);
  }
  if (!resumed_) {
    if (!folder_.has_exported_model() && !exists(folder_.summary())) return;
    throw InputError(
        fmt::format("{} holds the results of a run, but no checkpoint to go on from; set another "
                    "'output', or remove the folder to train anew",
                    folder_.path().string()));
  }

  // With the same settings, going back would only repeat the steps that led there.
  goes_back_ = has_diverged_ && identity_before() != run_.identity;
  if (goes_back_ && resumed_->step > divergence->healthy_step) {
    resumed_ = find_checkpoint(folder_.checkpoints(), reporter_, divergence->healthy_step, verify);
    if (!resumed_) return;
  }
  refuse_other_run();
  EarlyStoppingState& earlier = resumed_->state.early_stopping;
  // The set's hash sees only parts of its files.
  if (run_.evaluation != nullptr && earlier.eval_set == run_.early_stopping.eval_set &&
      has_edited_evaluation(folder_, *run_.evaluation))
    earlier.eval_set = ~earlier.eval_set;
  if (earlier.best_step && run_.early_stopping.is_comparable(earlier))
    best_ = group_of_resumed("best");
  frozen_ = group_of_resumed("frozen");
  latest_ = resumed_->path;
  if (best_.files.empty()) incomparable_best_ = group_of_resumed("best");

  const bool has_best = !best_.files.empty();
  const int64_t exported =
      has_best && config_.exports_best ? earlier.best_step.value() : resumed_->step;
  start_ = {.step = resumed_->step,
            .has_results = exists(folder_.summary()) && folder_.has_exported_model(),
            .has_other_export = read_exported_step(folder_).value_or(exported) != exported,
            .has_best = has_best,
            .state = resumed_->state};
}

Checkpointer::Shared Checkpointer::group_of_resumed(const std::string& group) const {
  Shared shared{resumed_->files};
  std::erase_if(shared.files, [&](const CheckpointFile& file) { return file.group() != group; });
  return shared;
}

Facts Checkpointer::identity_before() const {
  Facts before = resumed_->settings;
  before.merge(run_.settings_of(resumed_->config));
  // An earlier release did not record it.
  if (const auto now = run_.identity.find(kWeightsContent); now != run_.identity.end())
    before.insert(*now);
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
    // If only the data differs, the record of its files can name the one that has changed.
    before[kTrainingContent] = now[kTrainingContent];
    if (before == now) std::ignore = DataGuard(folder_, plan_.data, nullptr, /*resumes=*/true);
    throw InputError(
        fmt::format("{} holds a run that was trained with other settings. Change them back to "
                    "resume it, or add --restart, or set another 'output':{}",
                    place, changes));
  }
  if (resumed_->step > plan_.config.steps) {
    throw InputError(
        fmt::format("{} holds a run of {} steps, which is more than the {} asked for; raise "
                    "train.epochs or train.steps, or set another 'output'",
                    place, resumed_->step, plan_.config.steps));
  }
}

void Checkpointer::report_resumption(int ranks, bool has_averaged) const {
  if (!resumed_) return;
  reporter_.say(fmt::format("resuming from the checkpoint of step {}", resumed_->step));
  if (resumed_->world_size != ranks)
    reporter_.say(fmt::format("the number of ranks goes from {} to {}, with the same global batch",
                              resumed_->world_size, ranks));
  if (has_averaged)
    reporter_.say(
        "the old ranks' own replicas, residuals and statistics are folded into their mean, which "
        "every rank starts from");
  if (const int64_t planned = resumed_->state.totals.planned_steps; planned != plan_.config.steps)
    reporter_.say(
        fmt::format("the run goes from {} steps to {}: from here on, the schedule is recomputed "
                    "for the new length",
                    planned, plan_.config.steps));
}

/// Gives best weights that later checkpoints will not carry a checkpoint of their own.
std::filesystem::path Checkpointer::set_best_aside(Checkpoint checkpoint, const Shared& best) {
  checkpoint.step = checkpoint.state.early_stopping.best_step.value();
  checkpoint.samples = plan_.sampler.samples_before(checkpoint.step);
  const auto scratch = checkpoints_->make_scratch();
  checkpoint.files = frozen_.files;
  link(frozen_, *scratch);
  link(best, *scratch);
  for (const CheckpointFile& file : best.files) {
    CheckpointFile& as_model = checkpoint.files.emplace_back(file);
    as_model.name.replace(0, file.group().size(), "model");
    rename(file.path_in(*scratch), as_model.path_in(*scratch));
  }
  return checkpoints_->commit_aside(*scratch, checkpoint, "best");
}

void Checkpointer::link(const Shared& shared, const std::filesystem::path& folder) const {
  const bool is_new = shared.scratch && exists(*shared.scratch);
  for (const CheckpointFile& file : shared.files)
    share_checkpoint_file(file, is_new ? *shared.scratch : latest_, folder);
}

void Checkpointer::rewind_folder() {
  folder_.require_held();
  data_guard_.emplace(folder_, plan_.data, run_.evaluation, resumed_.has_value());
  folder_.withdraw_summary();
  if (!incomparable_best_.files.empty()) {
    reporter_.say(fmt::format(
        "the evaluation has changed, so the search for the best weights starts afresh; those of "
        "step {} are kept in {}",
        resumed_->state.early_stopping.best_step.value(),
        shown(set_best_aside(*resumed_, incomparable_best_))));
  }
  if (goes_back_) {
    checkpoints_->set_aside_after(resumed_ ? resumed_->step : 0, "diverged");
    reporter_.say(fmt::format("the run had diverged, so it goes back to {} with the new settings",
                              resumed_ ? fmt::format("step {}", resumed_->step) : "the start"));
  }
  folder_.write_config(run_.config_text);
  if (!run_.indexes.empty()) write_file_atomically(folder_.data_index(), run_.indexes.serialize());
  for (const auto& earlier :
       {folder_.skipped_samples(), folder_.times(), folder_.confusion(), folder_.class_figures()}) {
    if (!resumed_) std::filesystem::remove(earlier);
  }
  const ModelSource& source = plan_.task.model().source();
  if (source.is_file() && !(resumed_ && exists(folder_.imported_model())))
    source.save_original(folder_.imported_model());
}

void Checkpointer::begin(const FileContents& frozen) {
  on_first_rank([&] { rewind_folder(); });
  resumed_.reset();
  const bool is_due = !frozen.empty() && frozen_.files.empty();
  if (!broadcast(*communicator_, is_due ? "due" : "").empty()) frozen_ = write_lasting(frozen);
}

Checkpointer::Shared Checkpointer::write_shared(const FileContents& contents) {
  Shared shared;
  on_first_rank([&] {
    folder_.require_held();
    shared.scratch = checkpoints_->make_scratch();
  });
  shared.files = files().write(shared.scratch ? *shared.scratch : "", contents);
  return shared;
}

// Whoever takes rank 0's place must find the files, even if its host has gone down.
Checkpointer::Shared Checkpointer::write_lasting(const FileContents& contents) {
  if (!run_.is_elastic) return write_shared(contents);
  wait();
  Shared shared = write_shared(contents);
  const std::filesystem::path folder = shared.scratch ? *shared.scratch : "";
  files().flush(folder, [] {});
  wait();
  shared.scratch_name = broadcast(*communicator_, folder.filename().string());
  return shared;
}

void Checkpointer::keep_best(const DistributedState& state) {
  best_ = write_lasting(state.model_files("best"));
}

void Checkpointer::save(int64_t step, RunState progress, const DistributedState& state,
                        std::function<void()> sync_logs) {
  wait();
  on_first_rank([&] { data_guard_->require_unchanged(); });
  saved_step_ = step;
  Shared own;
  naming_failed_save(step, [&] {
    own = write_shared(state.training_files());
    state.with_mean_model([&] {
      std::ranges::move(files().write(own.scratch ? *own.scratch : "", state.model_files("model")),
                        std::back_inserter(own.files));
    });
  });
  Checkpoint checkpoint = describe(step, std::move(progress));
  checkpoint.files = own.files;
  files().flush(
      own.scratch ? *own.scratch : "",
      [this, checkpoint, own, linked = std::array{frozen_, best_}, sync = std::move(sync_logs)] {
        folder_.require_held();
        sync();
        commit(checkpoint, own, linked);
      });
}

Checkpoint Checkpointer::describe(int64_t step, RunState progress) const {
  return {.step = step,
          .samples = plan_.sampler.samples_before(step),
          .world_size = communicator_->size(),
          .config = run_.config_text,
          .settings = run_.identity,
          .fields = plan_.data.fields(),
          .preparation = run_.preparation,
          .state = std::move(progress)};
}

void Checkpointer::commit(Checkpoint checkpoint, const Shared& own,
                          std::span<const Shared> linked) {
  data_guard_->write_record();
  for (const Shared& shared : linked) {
    link(shared, *own.scratch);
    checkpoint.files.insert(checkpoint.files.end(), shared.files.begin(), shared.files.end());
  }
  checkpoints_->commit(*own.scratch, checkpoint, checkpoint.state.divergence.healthy_step);
  latest_ = checkpoints_->path_for(checkpoint.step);
  std::error_code ignored;
  for (const Shared& shared : linked) {
    if (shared.scratch) std::filesystem::remove_all(*shared.scratch, ignored);
  }
  if (std::exchange(has_diverged_, false)) std::filesystem::remove(folder_.divergence(), ignored);
}

void Checkpointer::wait() {
  if (files_) naming_failed_save(saved_step_, [&] { files_->wait(); });
}

void Checkpointer::check_saving() {
  if (files_) naming_failed_save(saved_step_, [&] { files_->poll(); });
  if (checkpoints_) folder_.require_held(/*is_cached=*/true);
}

void Checkpointer::regroup(Communicator& communicator) {
  if (files_) files_->give_up();
  files_.reset();
  communicator_ = &communicator;
}

Json Checkpointer::handover() const {
  Json all;
  for (const Shared* shared : {&frozen_, &best_}) {
    Json files = Json::array();
    for (const auto& [name, size, checksum] : shared->files)
      files.push_back({name, size, checksum});
    all.push_back({{"files", files}, {"scratch", shared->scratch_name}});
  }
  return all;
}

void Checkpointer::adopt(const Json& handover) {
  if (checkpoints_) return;
  for (size_t i = 0; Shared * shared : {&frozen_, &best_}) {
    const Json& given = handover.at(i++);
    *shared = {.scratch_name = given.at("scratch")};
    for (const Json& file : given.at("files"))
      shared->files.push_back({file.at(0), file.at(1), file.at(2)});
  }
}

void Checkpointer::take_over() {
  checkpoints_.emplace(folder_.checkpoints(), config_.keep);
  for (Shared* shared : {&frozen_, &best_}) {
    if (!shared->scratch_name.empty())
      shared->scratch = checkpoints_->adopt_scratch(shared->scratch_name);
  }
  const std::optional<int64_t> newest = newest_checkpoint_step(folder_.checkpoints());
  if (newest) latest_ = checkpoints_->path_for(*newest);
  has_diverged_ = read_divergence(folder_).has_value();
  data_guard_.emplace(folder_, plan_.data, run_.evaluation, newest.has_value());
}

void Checkpointer::record_divergence(int64_t healthy_step, const EarlyStoppingState& scores) {
  wait();
  // Best and frozen weights that no checkpoint has yet may not be on the disk.
  const Shared receipts = write_shared({});
  files().flush(receipts.scratch ? *receipts.scratch : "", [] {});
  wait();
  on_first_rank([&] {
    Divergence divergence{.healthy_step = healthy_step};
    if (!best_.files.empty()) {
      const int64_t step = scores.best_step.value();
      const std::filesystem::path kept =
          set_best_aside(describe(step, {.early_stopping = scores}), best_);
      reporter_.say(fmt::format("the best weights, of step {}, are kept in {}", step, shown(kept)));
      divergence.best = kept.filename();
    }
    write_divergence(folder_, divergence);
  });
}

}  // namespace tutti
