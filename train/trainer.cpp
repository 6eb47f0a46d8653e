#include "train/trainer.h"

#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "dist/collectives.h"
#include "dist/heartbeat.h"
#include "train/job_options.h"
#include "train/loading/pretrained.h"
#include "train/logging/peak_memory.h"
#include "train/logging/preview.h"
#include "train/logging/skipped_samples.h"
#include "train/planning/plan_report.h"
#include "train/results.h"
#include "train/training_loop.h"

namespace tutti {

Trainer::Trainer(const Job& job, std::string config_text, const RankContext& rank,
                 Reporter& reporter, Callbacks& callbacks)
    : job_(job),
      config_text_(std::move(config_text)),
      reporter_(reporter),
      callbacks_(callbacks),
      clear_folder_(rank.clear_folder),
      is_trial_(rank.is_trial),
      elastic_{rank.group},
      engine_(job, rank, reporter),
      checkpointer_(checkpoints_,
                    rank.group != nullptr ? lent_folder() : RunFolder(checkpoints_.folder),
                    engine_.plan(), description(), rank.hosts, reporter) {}

TrainResult Trainer::run() {
  require_agreement(hosts(), job_.shared_facts());
  if (elastic_.group != nullptr && !elastic_.group->welcome().founds) {
    stand_by();
  } else {
    // A new folder is claimed only once the job is known to be able to run.
    const bool resumes = !clear_folder_ && has_checkpoint();
    if (resumes && !claim_folder()) return {done_, true};
    {
      const ActivityScope activity(Activity::compiling);
      const auto load = [this] { load_model(checkpointer_.resumed().value(), "model", model()); };
      engine_.prepare(done_ > 0 ? load : std::function<void()>());
    }
    if (clear_folder_) on_first_rank(clear_folder_);
    if (!resumes && !claim_folder()) return {done_, true};
    start();
  }
  train();
  if (is_first()) callbacks_.end(done_, is_over());
  return {done_, is_over()};
}

bool Trainer::has_checkpoint() const {
  bool has_any = false;
  on_first_rank([&] { has_any = newest_checkpoint_step(folder().checkpoints()).has_value(); });
  return !broadcast(hosts(), has_any ? "yes" : "").empty();
}

/// Finds where the run starts. Returns false if nothing is left to do.
bool Trainer::claim_folder() {
  const ActivityScope activity(Activity::saving);
  const ResumePoint& start = checkpointer_.claim();
  done_ = start.step;
  on_first_rank([&] {
    const std::optional<Checkpoint>& resumed = checkpointer_.resumed();
    if (const Setting earlier = resumed ? callbacks_.reread(resumed->config) : Setting();
        !earlier.is_null())
      require_no_mistyped_weights(job_.config["model"], earlier["model"]);
  });
  early_stopping_ = EarlyStopping(job_.early_stopping, start.state.early_stopping);
  if (start.has_results) together(hosts(), [&] { require_same_evaluation(start); });
  if (!start.has_results || start.has_other_export || !is_over()) return true;
  checkpointer_.require_same_data();
  reporter_.say(fmt::format("the run in {} is finished, after {} steps; to go on, raise {}",
                            checkpoints_.folder.string(), done_,
                            done_ < steps()                           ? "eval.patience"
                            : job_.config["train"]["steps"].is_null() ? "train.epochs"
                                                                      : "train.steps"));
  return false;
}

/// A finished run was judged by one evaluation, and the job may have another.
void Trainer::require_same_evaluation(const ResumePoint& start) const {
  const EarlyStoppingState& earlier = start.state.early_stopping;
  if (!job_.evaluation || job_.preparation.version == 1 ||
      job_.early_stopping.is_comparable(earlier))
    return;
  const bool has_other_set = earlier.eval_set != job_.early_stopping.eval_set;
  const char* changed = has_other_set ? "its evaluation data" : "eval.monitor";
  if (is_trial_ && (has_other_set || checkpoints_.exports_best))
    throw InputError(fmt::format("{} has changed since, and a sweep ranks by its scores", changed));
  if (!is_over()) return;
  if (checkpoints_.exports_best && earlier.best_step) {
    throw InputError(fmt::format(
        "the run is finished, and {} has changed since it chose its best weights; change that "
        "back, or train it on, or set checkpoint.export=last",
        changed));
  }
  if (has_other_set)
    reporter_.warn("the run's results are of another evaluation; 'tutti eval' gives this one's");
}

/// Gives every rank the state to start from, and opens the run's files.
void Trainer::start() {
  const ActivityScope activity(Activity::saving);
  const ResumePoint& start = checkpointer_.start();
  const int ranks = step().topology().world().size();
  if (!start.has_best) forget_best();
  report_plan(step(), ranks, job_.warnings, reporter_);
  const FileContents frozen = engine_.state().frozen_files();
  if (done_ == 0) {
    engine_.place_model();
  } else {
    step().with_average([&] {
      checkpointer_.report_resumption(ranks, engine_.state().restore(checkpointer_.resumed()));
    });
  }
  checkpointer_.begin(frozen);
  on_first_rank([&] {
    log_.emplace(logs_, folder(), done_ > 0 ? std::optional(done_) : std::nullopt, config_text_);
    if (done_ == 0 && logs_.shows_inputs) log_inputs(engine_.plan(), *log_);
    callbacks_.begin(folder(), done_);
  });
  logger_.emplace(engine_.plan(), logs_.every, start.state, logging_rank());
  elastic_.has_state = true;
  // `tutti export` takes the choice of weights from the checkpoint's config.
  if (start.has_results && is_over()) save();
}

MetricsLogger::Rank Trainer::logging_rank() {
  return {hosts(), step().topology().is_leader(), log_ ? &*log_ : nullptr, reporter_,
          elastic_.roll.has_writer};
}

RunDescription Trainer::description() const {
  const auto settings_of = [this](const std::string& text) {
    const Setting earlier = callbacks_.reread(text);
    return earlier.is_null() ? Facts() : defining_job_settings(earlier);
  };
  return {config_text_,        job_.identity(),
          settings_of,         job_.preparation,
          job_.indexes,        job_.evaluation ? &*job_.evaluation : nullptr,
          job_.early_stopping, elastic_.group != nullptr};
}

/// Release 0.1 kept the best weights only if it was to export them.
void Trainer::forget_best() {
  if (best_step() && checkpoints_.exports_best)
    reporter_.say(fmt::format(
        "the weights of step {} were not kept, so the search for the best starts from here",
        *best_step()));
  early_stopping_.forget_best();
}

void Trainer::train() {
  bool regroups = elastic_.group != nullptr && !(elastic_.has_state && is_over());
  for (bool is_trained = false; !is_trained; regroups = true) {
    try {
      if (regroups) regroup();
      take_steps();
      is_trained = phase_ == Phase::step && (is_over() || agreed_request_ == StopRequest::stop);
      if (is_trained && is_over()) finish();
    } catch (const RanksLost&) {
      // Finishing gives up the weights, so it goes on from the last checkpoint.
      if (is_trained) throw;
    } catch (const DivergenceError&) {
      record_divergence();
      throw;
    }
  }
}

void Trainer::record_divergence() {
  try {
    step().settle(hosts());
    if (elastic_.roll.has_writer)
      checkpointer_.record_divergence(logger_->divergence().healthy_step, early_stopping_.state());
  } catch (const RanksLost&) {
    return;  // The job ends in any case.
  }
}

/// Until the run is over, stops, or has to regroup.
void Trainer::take_steps() {
  Loader loader = step().make_loader(done_);
  Profiler profiler(elastic_.roll.has_writer ? job_.profiled_steps : std::nullopt, folder(),
                    hosts(), engine_.arena().backend(), reporter_);
  const ActivityScope activity(Activity::computing);
  const Stopwatch training(seconds_.training);
  // What a change of the groups has cost counts against the throughput.
  if (!elastic_.advanced_at) logger_->skip_pause();
  while (phase_ != Phase::step || !is_over()) {
    if (phase_ == Phase::step) {
      profiler.before_step(done_ + 1);
      take_step(loader);
      phase_ = Phase::report;
    }
    if (phase_ == Phase::report) {
      // One step stays in flight, so that the device has work while the host reads the last. An
      // elastic job's commit has waited for it in any case.
      read_outcomes(elastic_.group != nullptr ? 0 : 1);
      logger_->report_if_due();
      if (elastic_.group != nullptr && elastic_.group->has_failed()) throw RanksLost();
      phase_ = Phase::evaluation;
    }
    evaluate_and_save(profiler);
    if (agreed_request_ >= StopRequest::regroup) break;
  }
  profiler.finish();
  logger_->record_times();
}

void Trainer::take_step(Loader& loader) {
  Heartbeat::set_step(done_ + 1);
  const TrainStep::Request request{done_, early_stopping_.state().plateaus, own_request()};
  if (elastic_.group == nullptr) {
    step().run(request, loader);
  } else {
    const Clock::time_point start = Clock::now();
    const Communicator::Seconds waited = elastic_.group->time_waited();
    step().run(request, loader);
    note_step(seconds_since(start) - (elastic_.group->time_waited() - waited).count());
  }
  ++done_;
}

/// It is all-reduced with the step's loss. Clocks differ, so rank 0 alone says when to save.
StopRequest Trainer::own_request() {
  const Stopwatch watching(seconds_.health);
  checkpointer_.check_saving();
  const ReplicaGroup* group = elastic_.group;
  if (callbacks_.wants_stop()) return group != nullptr ? StopRequest::regroup : StopRequest::stop;
  if (group != nullptr && group->is_called()) return StopRequest::regroup;
  const bool is_due = is_first() && checkpoints_.every_seconds &&
                      seconds_since(saved_at_) >= *checkpoints_.every_seconds;
  return is_due ? StopRequest::save : StopRequest::none;
}

void Trainer::read_outcomes(int left_pending) {
  // Replicas that step on their own have no common all-reduce to carry a request.
  constexpr int64_t kStepsBetweenGathers = 32;
  while (step().pending() > left_pending) {
    const StepOutcome outcome = step().take_outcome();
    engine_.poll_devices();
    if (!outcome.is_local) agreed_request_ = std::max(agreed_request_, outcome.stop_request);
    logger_->log_step(outcome);
    if (outcome.is_local && (outcome.step + 1) % kStepsBetweenGathers == 0)
      gather_requests(outcome.stop_request);
  }
}

void Trainer::gather_requests(StopRequest request) {
  constexpr uint8_t kFailed = UINT8_MAX;
  const uint8_t own = logger_->has_failed() ? kFailed : static_cast<uint8_t>(request);
  const Tensor all = all_gather(hosts(), Tensor::from<uint8_t>({1}, {own})).wait();
  const uint8_t strongest = std::ranges::max(all.elements<uint8_t>());
  if (strongest == kFailed) logger_->throw_any_failure();
  agreed_request_ = std::max(agreed_request_, static_cast<StopRequest>(strongest));
}

bool Trainer::ends_evaluation_period() const {
  return done_ % engine_.eval_config().every.value_or(job_.sampler.steps_per_epoch()) == 0;
}

bool Trainer::is_evaluation_step() const {
  return (job_.evaluation || job_.task->makes_samples()) &&
         (ends_evaluation_period() || done_ == steps());
}

bool Trainer::is_checkpoint_step() const {
  return is_over() || agreed_request_ == StopRequest::save ||
         agreed_request_ == StopRequest::stop ||
         (checkpoints_.every_steps && done_ % *checkpoints_.every_steps == 0);
}

void Trainer::evaluate_and_save(Profiler& profiler) {
  const bool evaluates = phase_ == Phase::evaluation && is_evaluation_step();
  if (evaluates || is_checkpoint_step()) {
    elastic_.needs_writer = !elastic_.roll.has_writer;
    if (elastic_.needs_writer) return void(agreed_request_ = StopRequest::regroup);
    read_outcomes(0);
    profiler.pause();
    if (evaluates) evaluate();
    phase_ = Phase::checkpoint;
    logger_->report_if_due();
    if (is_checkpoint_step()) save();
    logger_->skip_pause();
    if (elastic_.advanced_at) elastic_.advanced_at = Clock::now();
  }
  phase_ = Phase::step;
}

/// Calls `work` while every rank's model is the run's result so far: the EMA, if there is one,
/// averaged over the replicas.
void Trainer::with_result(const std::function<void()>& work) {
  step().with_average([&] { engine_.state().with_mean_model(work); });
}

void Trainer::evaluate() {
  const ActivityScope activity(Activity::evaluating);
  engine_.await_device();
  // If ranks are lost meanwhile, the evaluation is repeated, and must count once.
  EarlyStopping observed = early_stopping_;
  with_result([&] {
    if (job_.evaluation) {
      evaluation_ = engine_.evaluator().run();
      // An average that is still mostly the first weights says nothing of how training goes.
      const bool counts = ends_evaluation_period() && job_.step.has_settled_average(done_);
      if (observed.observe(done_, *evaluation_, counts)) checkpointer_.keep_best(engine_.state());
    }
    if (job_.task->makes_samples()) write_sample();
  });
  early_stopping_ = observed;
  if (evaluation_) logger_->log_evaluation(done_, *evaluation_, job_.evaluation.value());
  if (done_ == steps() || !early_stopping_.should_stop()) return;
  reporter_.say("stopping early: " + early_stopping_.reason_to_stop());
  logger_->end_after(done_);
}

/// A task's sampling has programs and memory of its own, and gathers any shards from the group.
void Trainer::write_sample() {
  Backend& backend = engine_.arena().backend();
  if (backend.is_host()) engine_.arena().release();
  const auto make = [&] { return job_.task->make_sample(job_.step.seed, backend); };
  std::optional<Sample> sample;
  if (has_shards(model().parameters())) sample = make();
  on_first_rank([&] { log_->write_sample(done_, sample ? *sample : make()); });
}

void Trainer::save() {
  step().settle(hosts());
  engine_.await_device();
  const ActivityScope activity(Activity::saving);
  const Stopwatch saving(seconds_.checkpoints);
  record_skipped_samples();
  const bool is_last = is_over() || agreed_request_ == StopRequest::stop;
  const RunState state{logger_->reduced_totals(), logger_->divergence(), early_stopping_.state()};
  step().with_average(
      [&] { checkpointer_.save(done_, state, engine_.state(), [this] { log_->sync(); }); });
  if (is_last) checkpointer_.wait();
  saved_at_ = Clock::now();
  if (agreed_request_ == StopRequest::save) agreed_request_ = StopRequest::none;
}

void Trainer::finish() {
  const ActivityScope activity(Activity::saving);
  const int64_t exported = checkpoints_.exports_best ? best_step().value_or(done_) : done_;
  const char* group = exported == done_ ? "model" : "best";
  const std::optional<Checkpoint> last = checkpointer_.open_latest();
  with_result([&] {
    logger_->check_result(done_, stored_of(step().trained()));
    // A run that was killed after its last checkpoint has logged this evaluation already.
    if (job_.evaluation && !evaluation_) {
      evaluation_ = engine_.evaluator().run();
      logger_->record_confusion(done_, *evaluation_);
    }
    // The confusion matrix in the run folder is to be that of the exported model.
    if (exported != done_ && evaluation_ &&
        (evaluation_->classes || !evaluation_->confusion.empty())) {
      engine_.state().restore_model(last, group);
      logger_->record_confusion(exported, engine_.evaluator().run());
    }
  });

  engine_.arena().release();
  on_first_rank([&] { export_result(job_, last.value(), group, exported, folder(), reporter_); });
  // The summary comes last, since its presence marks the run as finished.
  const Json record = summary(exported);
  on_first_rank([&] { folder().write_summary(record); });
  if (const EarlyStoppingState& best = early_stopping_.state();
      best.best_step && best.best_step != exported && !job_.task->has_opposed_objectives() &&
      best.best_metrics.contains(best.metric)) {
    reporter_.say(
        fmt::format("the best {} was {:.4g}, at step {}; run it again with checkpoint.export=best "
                    "for that model",
                    best.metric, best.best_metrics.at(best.metric), *best.best_step));
  }
  reporter_.say(fmt::format("done: {} steps; the model{} is {}", done_,
                            exported == done_ ? "" : fmt::format(" of step {}", exported),
                            shown(folder().result_as(job_.export_format))));
}

Json Trainer::summary(int64_t exported_step) {
  Json record = logger_->summary(done_);
  record.update({{"world_size", hosts().size()},
                 {"device", engine_.arena().backend().name()},
                 {"peak_rss_bytes", peak_memory_of_any_rank(hosts())},
                 {"skipped_samples", record_skipped_samples()},
                 {"stopped_early", done_ < steps()},
                 {"training_seconds", seconds_.training},
                 {"checkpoint_seconds", seconds_.checkpoints},
                 {"health_seconds", seconds_.health + time_spent_on_heartbeats()}});
  record.update(summary_of_results(job_, evaluation_, early_stopping_.state(), exported_step));
  return record;
}

int64_t Trainer::record_skipped_samples() const {
  if (!job_.config["data"]["on_error"].is("skip")) return 0;
  std::vector<const Pipeline*> pipelines{&job_.training};
  if (job_.evaluation) pipelines.push_back(&*job_.evaluation);
  return record_skipped(pipelines, folder(), hosts(), reporter_);
}

void Trainer::on_first_rank(const std::function<void()>& work) const {
  together(hosts(), [&] {
    if (is_first()) work();
  });
}

TrainResult train(const Job& job, const std::string& config_text, const RankContext& rank,
                  Reporter& reporter, Callbacks& callbacks) {
  return Trainer(job, config_text, rank, reporter, callbacks).run();
}

}  // namespace tutti
