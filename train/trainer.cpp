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
#include "train/planning/memory_shortage.h"
#include "train/planning/plan_report.h"
#include "train/state/distributed_state.h"
#include "train/state/exporters.h"
#include "train/state/resume_point.h"
#include "train/tasks/pretrained.h"

namespace tutti {
namespace {

class Trainer {
 public:
  Trainer(const Job& job, const RankContext& rank, Reporter& reporter, Callbacks& callbacks)
      : job_(job),
        communicator_(rank.hosts),
        devices_(rank.devices),
        reporter_(reporter),
        callbacks_(callbacks),
        arena_(std::make_shared<Arena>(rank.backend)) {}

  TrainResult run(const std::string& config_text) {
    prepare();
    if (!resume(config_text)) return {done_, true};
    try {
      take_steps();
      if (is_over()) finish();
    } catch (const DivergenceError&) {
      step_->settle(communicator_);
      on_first_rank([&] { checkpointer_->record_divergence(logger_->divergence().healthy_step); });
      throw;
    }
    if (checkpointer_) callbacks_.end(done_, is_over());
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

  void prepare() {
    const ActivityScope activity(Activity::compiling);
    require_agreement(communicator_, job_.shared_facts());
    std::vector<int> groups = host_labels(communicator_);
    together(communicator_, [&] { groups = job_.group_labels(groups); });
    topology_.emplace(devices_, groups);
    together(communicator_, [&] {
      prepare_step();
      if (job_.evaluation)
        evaluator_.emplace(*job_.task, job_.metrics, *job_.evaluation, eval_, communicator_,
                           arena_);
    });
    const RankRole role{communicator_.rank() < job_.sampler.batch_size(0), topology_->leader()};
    state_.emplace(job_.task->model().state(), step_->state(), communicator_, role);
  }

  /// Takes the step's memory at once, so that a shortage shows before anything is written.
  void prepare_step() {
    Backend& backend = arena_->backend();
    try {
      step_.emplace(plan_, *topology_, arena_);
      step_->prepare();
      if (backend.is_host()) return;
      const Memory batches = backend.allocate(upload_bytes(plan_, communicator_.size()));
      arena_->data();
    } catch (const OutOfMemoryError&) {
      if (!backend.free_memory()) throw;
      step_.reset();
      throw InputError(explain_memory_shortage(plan_, *topology_, backend));
    }
  }

  /// Gives every rank the state to start from. Returns false if nothing is left to do.
  bool resume(const std::string& config_text) {
    on_first_rank([&] {
      checkpointer_.emplace(checkpoints_, plan_, description(config_text), reporter_);
      if (checkpointer_->resumed() == nullptr)
        load_weights(job_.task->model(), job_.config["model"], reporter_);
    });
    const ResumePoint start =
        broadcast_resume_point(communicator_, checkpointer_ ? &*checkpointer_ : nullptr);
    done_ = start.step;
    early_stopping_ = EarlyStopping(job_.early_stopping, start.state.early_stopping);
    if (start.has_results && !start.has_other_export && is_over()) {
      reporter_.say(fmt::format("the run in {} is finished, after {} steps; to go on, raise {}",
                                checkpoints_.folder.string(), done_,
                                done_ < steps() ? "eval.patience" : "train.epochs or train.steps"));
      return false;
    }

    if (!start.has_best) forget_best();
    report_plan(*step_, communicator_.size(), job_.warnings, reporter_);
    restore_state();
    on_first_rank([&] { open_folder(config_text); });
    logger_.emplace(plan_, logs_.every, start.state,
                    MetricsLogger::Rank{communicator_, topology_->is_leader(),
                                        log_ ? &*log_ : nullptr, reporter_});
    // `tutti export` takes the choice of weights from the checkpoint's config.
    if (start.has_results && is_over()) save();
    return true;
  }

  RunDescription description(const std::string& config_text) const {
    const auto settings_of = [this](const std::string& text) {
      const Setting earlier = callbacks_.reread(text);
      return earlier.is_null() ? Facts() : defining_job_settings(earlier);
    };
    return {config_text,        job_.identity(), settings_of,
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

  void restore_state() {
    if (done_ == 0) return state_->broadcast_model();
    const Checkpoint* checkpoint = checkpointer_ ? checkpointer_->resumed() : nullptr;
    bool has_averaged = false;
    step_->with_average([&] { has_averaged = state_->restore(checkpoint); });
    if (checkpoint != nullptr)
      report_resumption(*checkpoint, communicator_.size(), steps(), has_averaged, reporter_);
  }

  void open_folder(const std::string& config_text) {
    checkpointer_->begin();
    log_.emplace(logs_, folder(), done_ > 0 ? std::optional(done_) : std::nullopt, config_text);
    if (done_ == 0 && logs_.shows_inputs) log_inputs(plan_, *log_);
    callbacks_.begin(folder(), done_);
  }

  int64_t steps() const { return plan_.config.steps; }
  std::optional<int64_t> best_step() const { return early_stopping_.state().best_step; }
  bool is_over() const { return done_ == steps() || early_stopping_.should_stop(); }
  /// Only rank 0 may write to it.
  RunFolder folder() const {
    return checkpointer_ ? checkpointer_->folder() : RunFolder(checkpoints_.folder);
  }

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
    if (checkpointer_) checkpointer_->check_saving();
    if (callbacks_.wants_stop()) return StopRequest::stop;
    const bool is_due = checkpointer_ && checkpoints_.every_seconds &&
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
      bool is_best = false;
      if (evaluator_) {
        evaluation_ = evaluator_->run();
        is_best = early_stopping_.observe(done_, *evaluation_, ends_evaluation_period());
      }
      on_first_rank([&] {
        if (is_best) checkpointer_->keep_best();
        if (job_.task->makes_samples())
          log_->write_sample(done_, job_.task->make_sample(plan_.config.seed, arena_->backend()));
      });
    });
    if (evaluation_) logger_->log_evaluation(done_, *evaluation_, job_.evaluation.value());
    if (done_ < steps() && early_stopping_.should_stop())
      reporter_.say("stopping early: " + early_stopping_.reason_to_stop());
  }

  void save() {
    step_->settle(communicator_);
    await_device();
    const ActivityScope activity(Activity::saving);
    const Stopwatch saving(seconds_.checkpoints);
    record_skipped_samples();
    const bool is_last = is_over() || agreed_request_ == StopRequest::stop;
    const RunState state{logger_->reduced_totals(), logger_->divergence(), early_stopping_.state()};
    step_->with_average([&] {
      state_->gather([&](auto groups) {
        checkpointer_->save({done_, communicator_.size(), state, std::move(groups)}, is_last,
                            [this] { log_->sync(); });
      });
    });
    saved_at_ = Clock::now();
    if (agreed_request_ == StopRequest::save) agreed_request_ = StopRequest::none;
  }

  void finish() {
    const ActivityScope activity(Activity::saving);
    const int64_t exported = checkpoints_.exports_best ? best_step().value_or(done_) : done_;
    const std::filesystem::path file = job_.exports_onnx ? folder().model() : folder().weights();
    with_result([&] {
      logger_->check_result(done_, step_->trained());
      // A run that was killed after its last checkpoint has logged this evaluation already.
      if (evaluator_ && !evaluation_) {
        evaluation_ = evaluator_->run();
        logger_->record_confusion(done_, *evaluation_);
      }
      if (exported != done_) restore_best(exported);
      const Json record = summary(exported);
      // The summary comes last, since its presence marks the run as finished.
      on_first_rank([&] {
        folder().require_held();
        exporter_for(file)->write({*job_.task, job_.config["loss"], job_.preparation, exported},
                                  file);
        folder().write_summary(record);
      });
    });
    reporter_.say(fmt::format("done: {} steps; the model{} is {}", done_,
                              exported == done_ ? "" : fmt::format(" of step {}", exported),
                              shown(file)));
  }

  /// The confusion matrix in the run folder is to be that of the exported model.
  void restore_best(int64_t step) {
    on_first_rank([&] { checkpointer_->restore_best(); });
    if (!evaluation_ || evaluation_->confusion.empty()) return;
    state_->broadcast_model();
    logger_->record_confusion(step, evaluator_->run());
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
      if (communicator_.rank() == 0) work();
    });
  }

  const Job& job_;
  const StepPlan plan_ = job_.plan();
  const EvalConfig eval_ = read_eval_config(job_.config);
  const CheckpointConfig checkpoints_ = read_checkpoint_config(job_.config);
  const LogConfig logs_ = read_log_config(job_.config);
  Communicator& communicator_;
  Communicator& devices_;
  Reporter& reporter_;
  Callbacks& callbacks_;
  std::shared_ptr<Arena> arena_;

  EarlyStopping early_stopping_{job_.early_stopping};
  std::optional<Topology> topology_;
  std::optional<TrainStep> step_;
  std::optional<Evaluator> evaluator_;
  std::optional<DistributedState> state_;
  // These two are on rank 0. A save in the background uses the log, so that is destroyed later.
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
  return Trainer(job, rank, reporter, callbacks).run(config_text);
}

}  // namespace tutti
