#include "train/trainer.h"

#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "dist/collectives.h"
#include "dist/heartbeat.h"
#include "train/job_options.h"
#include "train/logging/metrics_logger.h"
#include "train/logging/peak_memory.h"
#include "train/logging/preview.h"
#include "train/logging/skipped_samples.h"
#include "train/planning/plan_report.h"
#include "train/planning/setup.h"
#include "train/state/distributed_state.h"
#include "train/state/exporters.h"
#include "train/state/hf_exporters.h"

namespace tutti {
namespace {

/// For an earlier result that the user has added files to.
void set_aside(const std::filesystem::path& folder, Reporter& reporter) {
  std::filesystem::path aside;
  for (int copy = 1; copy == 1 || exists(aside); ++copy)
    aside = fmt::format("{}.{}", folder.string(), copy);
  rename(folder, aside);
  reporter.say(fmt::format("{} has files of yours, so it is now {}", shown(folder), shown(aside)));
}

class Trainer {
 public:
  Trainer(const Job& job, std::string config_text, const RankContext& rank, Reporter& reporter,
          Callbacks& callbacks)
      : job_(job),
        config_text_(std::move(config_text)),
        communicator_(rank.hosts),
        devices_(rank.devices),
        device_bytes_(rank.memory_bytes),
        reporter_(reporter),
        callbacks_(callbacks),
        arena_(std::make_shared<Arena>(rank.backend)) {}

  TrainResult run() {
    require_agreement(communicator_, job_.shared_facts());
    // A new folder is claimed only once the job is known to be able to run.
    if (has_checkpoint() && !claim_folder()) return {done_, true};
    prepare();
    if (!checkpointer_ && !claim_folder()) return {done_, true};
    start();
    try {
      take_steps();
      if (is_over()) finish();
    } catch (const DivergenceError&) {
      step_->settle(communicator_);
      checkpointer_->record_divergence(logger_->divergence().healthy_step);
      throw;
    }
    if (is_first()) callbacks_.end(done_, is_over());
    return {done_, is_over()};
  }

 private:
  void take_steps() {
    Loader loader = step_->make_loader(done_);
    Profiler profiler(job_.profiled_steps, folder(), communicator_, arena_->backend(), reporter_);
    const ActivityScope activity(Activity::computing);
    const Stopwatch training(seconds_.training);
    logger_->skip_pause();
    while (!is_over() && agreed_request_ != StopRequest::stop) {
      Heartbeat::set_step(done_ + 1);
      profiler.before_step(done_ + 1);
      step_->run({done_++, early_stopping_.state().plateaus, own_request()}, loader);
      // One step stays in flight, so that the device has work while the host reads the last.
      read_outcomes(1);

      const bool evaluates = is_evaluation_step();
      if (!evaluates && !is_checkpoint_step()) continue;
      read_outcomes(0);
      profiler.pause();
      if (evaluates) evaluate();
      if (is_checkpoint_step()) save();
      logger_->skip_pause();
    }
    profiler.finish();
    logger_->record_times();
  }

  bool has_checkpoint() const {
    bool has_any = false;
    on_first_rank([&] {
      has_any = newest_checkpoint_step(RunFolder(checkpoints_.folder).checkpoints()).has_value();
    });
    return !broadcast(communicator_, has_any ? "yes" : "").empty();
  }

  /// Finds where the run starts. Returns false if nothing is left to do.
  bool claim_folder() {
    const ActivityScope activity(Activity::saving);
    const ResumePoint& start =
        checkpointer_.emplace(checkpoints_, plan_, description(), communicator_, reporter_).start();
    done_ = start.step;
    early_stopping_ = EarlyStopping(job_.early_stopping, start.state.early_stopping);
    if (!start.has_results || start.has_other_export || !is_over()) return true;
    reporter_.say(fmt::format("the run in {} is finished, after {} steps; to go on, raise {}",
                              checkpoints_.folder.string(), done_,
                              done_ < steps() ? "eval.patience" : "train.epochs or train.steps"));
    return false;
  }

  /// Builds the step. No variable gets memory yet.
  void prepare() {
    const ActivityScope activity(Activity::compiling);
    const std::vector<int> hosts = host_labels(communicator_);
    std::vector<int> groups;
    together(communicator_, [&] { groups = job_.group_labels(hosts); });
    topology_.emplace(devices_, groups, plan_.sync.shards_parameters);
    if (&devices_ != &communicator_)
      host_topology_.emplace(communicator_, groups, plan_.sync.shards_parameters);

    if (done_ == 0)
      are_sources_alike_ =
          load_pretrained(*job_.task, topology_->holds_shards(), communicator_, reporter_);
    on_first_rank([&] {
      if (done_ > 0) load_model(checkpointer_->resumed().value(), "model", model());
    });
    encode_frozen_weights(*job_.task, communicator_);

    const MemoryBudget budget = agreed_budget(job_.memory, device_bytes_, communicator_);
    const RunExtras extras{.evaluates = job_.evaluation.has_value()};
    const Cluster cluster{communicator_.size(), static_cast<int>(std::ranges::count(hosts, 0))};
    const MemoryFit fit(budget, cluster, arena_->backend(), extras);
    plan_.config = agreed_step(plan_, fit, communicator_, reporter_);
    eval_.micro_batches = plan_.config.micro_batches;
    if (plan_.config.autotunes) agree_on_tuning(plan_, cluster, arena_->backend(), communicator_);
    together(communicator_, [&] {
      job_.require_separable(plan_, groups);
      // The ranks need about the same, and rank 0 most.
      const int64_t needed =
          estimate_step(step_.emplace(plan_, *topology_, arena_), *arena_, extras).memory.total();
      if (is_first() && needed > budget.bytes) {
        step_.reset();
        throw InputError(fit.explain_shortage(plan_, needed));
      }
      step_->prepare_all_lengths();
      if (job_.evaluation)
        evaluator_.emplace(*job_.task, job_.metrics, *job_.evaluation, eval_, communicator_,
                           devices_, arena_);
    });
    state_.emplace(model(), step_->constant(), step_->state(),
                   host_topology_ ? *host_topology_ : *topology_,
                   communicator_.rank() < job_.sampler.batch_size(0));
  }

  /// Gives every rank the state to start from, and opens the run's files.
  void start() {
    const ActivityScope activity(Activity::saving);
    const ResumePoint& start = checkpointer_->start();
    if (!start.has_best) forget_best();
    report_plan(*step_, communicator_.size(), job_.warnings, reporter_);
    const FileContents frozen = state_->frozen_files();
    if (done_ == 0) {
      state_->place_model(are_sources_alike_);
    } else {
      step_->with_average(
          [&] { checkpointer_->report_resumption(state_->restore(checkpointer_->resumed())); });
    }
    checkpointer_->begin(frozen);
    on_first_rank([&] {
      log_.emplace(logs_, folder(), done_ > 0 ? std::optional(done_) : std::nullopt, config_text_);
      if (done_ == 0 && logs_.shows_inputs) log_inputs(plan_, *log_);
      callbacks_.begin(folder(), done_);
    });
    logger_.emplace(plan_, logs_.every, start.state,
                    MetricsLogger::Rank{communicator_, topology_->is_leader(),
                                        log_ ? &*log_ : nullptr, reporter_});
    // `tutti export` takes the choice of weights from the checkpoint's config.
    if (start.has_results && is_over()) save();
  }

  RunDescription description() const {
    const auto settings_of = [this](const std::string& text) {
      const Setting earlier = callbacks_.reread(text);
      return earlier.is_null() ? Facts() : defining_job_settings(earlier);
    };
    return {config_text_,       job_.identity(), settings_of,
            job_.preparation,   job_.indexes,    job_.evaluation ? &*job_.evaluation : nullptr,
            job_.early_stopping};
  }

  /// Release 0.1 kept the best weights only if it was to export them.
  void forget_best() {
    if (best_step() && checkpoints_.exports_best)
      reporter_.say(fmt::format(
          "the weights of step {} were not kept, so the search for the best starts from here",
          *best_step()));
    early_stopping_.forget_best();
  }

  Module& model() const { return job_.task->model(); }
  bool is_first() const { return communicator_.rank() == 0; }
  int64_t steps() const { return plan_.config.steps; }
  std::optional<int64_t> best_step() const { return early_stopping_.state().best_step; }
  bool is_over() const { return done_ == steps() || early_stopping_.should_stop(); }
  /// Only rank 0 may write to it.
  const RunFolder& folder() const { return checkpointer_->folder(); }

  bool ends_evaluation_period() const {
    return done_ % eval_.every.value_or(job_.sampler.steps_per_epoch()) == 0;
  }

  bool is_evaluation_step() const {
    return (evaluator_ || job_.task->makes_samples()) &&
           (ends_evaluation_period() || done_ == steps());
  }

  bool is_checkpoint_step() const {
    return is_over() || agreed_request_ != StopRequest::none ||
           (checkpoints_.every_steps && done_ % *checkpoints_.every_steps == 0);
  }

  /// It is all-reduced with the step's loss. Clocks differ, so rank 0 alone says when to save.
  StopRequest own_request() {
    const Stopwatch watching(seconds_.health);
    checkpointer_->check_saving();
    if (callbacks_.wants_stop()) return StopRequest::stop;
    const bool is_due = is_first() && checkpoints_.every_seconds &&
                        seconds_since(saved_at_) >= *checkpoints_.every_seconds;
    return is_due ? StopRequest::save : StopRequest::none;
  }

  void read_outcomes(int left_pending) {
    // Replicas that step on their own have no common all-reduce to carry a request.
    constexpr int64_t kStepsBetweenGathers = 32;
    while (step_->pending() > left_pending) {
      const StepOutcome outcome = step_->take_outcome();
      devices_.poll();
      logger_->log_step(outcome);
      if (!outcome.is_local) {
        agreed_request_ = std::max(agreed_request_, outcome.stop_request);
      } else if ((outcome.step + 1) % kStepsBetweenGathers == 0) {
        gather_requests(outcome.stop_request);
      }
    }
  }

  void gather_requests(StopRequest request) {
    constexpr uint8_t kFailed = UINT8_MAX;
    const uint8_t own = logger_->has_failed() ? kFailed : static_cast<uint8_t>(request);
    const Tensor all = all_gather(communicator_, Tensor::from<uint8_t>({1}, {own})).wait();
    const uint8_t strongest = std::ranges::max(all.elements<uint8_t>());
    if (strongest == kFailed) logger_->throw_any_failure();
    agreed_request_ = std::max(agreed_request_, static_cast<StopRequest>(strongest));
  }

  /// A failed collective may let the device finish with wrong numbers, which must not be kept.
  void await_device() const {
    arena_->backend().stream().synchronize();
    devices_.poll();
  }

  /// Calls `work` while every rank's model is the run's result so far: the EMA, if there is one,
  /// averaged over the replicas.
  void with_result(const std::function<void()>& work) const {
    step_->with_average([&] { state_->with_mean_model(work); });
  }

  void evaluate() {
    const ActivityScope activity(Activity::evaluating);
    await_device();
    with_result([&] {
      if (evaluator_) {
        evaluation_ = evaluator_->run();
        if (early_stopping_.observe(done_, *evaluation_, ends_evaluation_period()))
          checkpointer_->keep_best(*state_);
      }
      if (job_.task->makes_samples()) write_sample();
    });
    if (evaluation_) logger_->log_evaluation(done_, *evaluation_, job_.evaluation.value());
    if (done_ < steps() && early_stopping_.should_stop())
      reporter_.say("stopping early: " + early_stopping_.reason_to_stop());
  }

  /// A task's sampling has programs and memory of its own, and gathers any shards from the group.
  void write_sample() {
    Backend& backend = arena_->backend();
    if (backend.is_host()) arena_->release();
    std::optional<Sample> sample;
    if (topology_->holds_shards()) sample = job_.task->make_sample(plan_.config.seed, backend);
    on_first_rank([&] {
      log_->write_sample(done_,
                         sample ? *sample : job_.task->make_sample(plan_.config.seed, backend));
    });
  }

  void save() {
    step_->settle(communicator_);
    await_device();
    const ActivityScope activity(Activity::saving);
    const Stopwatch saving(seconds_.checkpoints);
    record_skipped_samples();
    const bool is_last = is_over() || agreed_request_ == StopRequest::stop;
    const RunState state{logger_->reduced_totals(), logger_->divergence(), early_stopping_.state()};
    step_->with_average(
        [&] { checkpointer_->save(done_, state, *state_, [this] { log_->sync(); }); });
    if (is_last) checkpointer_->wait();
    saved_at_ = Clock::now();
    if (agreed_request_ == StopRequest::save) agreed_request_ = StopRequest::none;
  }

  void finish() {
    const ActivityScope activity(Activity::saving);
    const int64_t exported = checkpoints_.exports_best ? best_step().value_or(done_) : done_;
    const char* group = exported == done_ ? "model" : "best";
    const std::optional<Checkpoint> last = checkpointer_->open_latest();
    with_result([&] {
      logger_->check_result(done_, stored_of(step_->trained()));
      // A run that was killed after its last checkpoint has logged this evaluation already.
      if (evaluator_ && !evaluation_) {
        evaluation_ = evaluator_->run();
        logger_->record_confusion(done_, *evaluation_);
      }
      // The confusion matrix in the run folder is to be that of the exported model.
      if (exported != done_ && evaluation_ &&
          (evaluation_->classes || !evaluation_->confusion.empty())) {
        state_->restore_model(last, group);
        logger_->record_confusion(exported, evaluator_->run());
      }
    });

    // The export streams the weights from the checkpoint, as `tutti export` does.
    const std::filesystem::path file = folder().result_as(job_.export_format);
    arena_->release();
    on_first_rank([&] {
      folder().require_held();
      load_model(last.value(), group, model());
      if (is_directory(file) && !is_export(file)) set_aside(file, reporter_);
      exporters()
          .create(job_.export_format)
          ->write({*job_.task, job_.config["loss"], job_.preparation, exported}, file);
    });
    // The summary comes last, since its presence marks the run as finished.
    const Json record = summary(exported);
    on_first_rank([&] { folder().write_summary(record); });
    reporter_.say(fmt::format("done: {} steps; the model{} is {}", done_,
                              exported == done_ ? "" : fmt::format(" of step {}", exported),
                              shown(file)));
  }

  Json summary(int64_t exported_step) const {
    Json record = logger_->summary(done_);
    record.update({{"world_size", communicator_.size()},
                   {"device", arena_->backend().name()},
                   {"peak_rss_bytes", peak_memory_of_any_rank(communicator_)},
                   {"skipped_samples", record_skipped_samples()},
                   {"stopped_early", done_ < steps()},
                   {"training_seconds", seconds_.training},
                   {"checkpoint_seconds", seconds_.checkpoints},
                   {"health_seconds", seconds_.health + time_spent_on_heartbeats()}});
    for (const auto& [set, remarks] : job_.data_remarks()) {
      for (const Remark& remark : remarks) record["data"][set][remark.what] = remark.count;
    }
    if (evaluation_) record["eval"] = evaluation_->record();
    if (best_step()) {
      record["best"] = {{"step", *best_step()}};
      record["best"].update(early_stopping_.state().best_metrics);
    }
    record["exported_step"] = exported_step;
    return record;
  }

  int64_t record_skipped_samples() const {
    if (!job_.config["data"]["on_error"].is("skip")) return 0;
    std::vector<const Pipeline*> pipelines{&job_.training};
    if (job_.evaluation) pipelines.push_back(&*job_.evaluation);
    return record_skipped(pipelines, folder(), communicator_, reporter_);
  }

  void on_first_rank(const std::function<void()>& work) const {
    together(communicator_, [&] {
      if (is_first()) work();
    });
  }

  const Job& job_;
  std::string config_text_;
  StepPlan plan_ = job_.plan();
  EvalConfig eval_ = read_eval_config(job_.config);
  const CheckpointConfig checkpoints_ = read_checkpoint_config(job_.config);
  const LogConfig logs_ = read_log_config(job_.config);
  Communicator& communicator_;
  Communicator& devices_;
  int64_t device_bytes_;
  Reporter& reporter_;
  Callbacks& callbacks_;
  std::shared_ptr<Arena> arena_;

  EarlyStopping early_stopping_{job_.early_stopping};
  std::optional<Topology> topology_;
  std::optional<Topology> host_topology_;  ///< Where the devices have a communicator of their own.
  bool are_sources_alike_ = false;
  std::optional<TrainStep> step_;
  std::optional<Evaluator> evaluator_;
  std::optional<DistributedState> state_;
  // Only rank 0 has a log. A save in the background uses it, so it is destroyed later.
  std::optional<RunLog> log_;
  std::optional<Checkpointer> checkpointer_;
  std::optional<MetricsLogger> logger_;

  int64_t done_ = 0;  ///< Steps enqueued.
  std::optional<Evaluation> evaluation_;
  Clock::time_point saved_at_ = Clock::now();
  StopRequest agreed_request_ = StopRequest::none;  ///< The same on all ranks.
  struct {
    double training = 0;
    double checkpoints = 0;
    double health = 0;
  } seconds_;
};

}  // namespace

TrainResult train(const Job& job, const std::string& config_text, const RankContext& rank,
                  Reporter& reporter, Callbacks& callbacks) {
  return Trainer(job, config_text, rank, reporter, callbacks).run();
}

}  // namespace tutti
