#include "train/trainer.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "dist/collectives.h"
#include "train/agreement.h"
#include "train/archive.h"
#include "train/diagnosis.h"
#include "train/evaluator.h"
#include "train/replicas.h"

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;

int64_t peak_memory_of_any_rank(Communicator& communicator) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const Tensor own = Tensor::from<int64_t>({1}, {usage.ru_maxrss * 1024});
  const Tensor all = all_gather(communicator, own).wait();
  return std::ranges::max(all.elements<int64_t>());
}

class Trainer {
 public:
  Trainer(const Job& job, Communicator& communicator, Backend& backend, Reporter& reporter)
      : job_(job),
        communicator_(communicator),
        reporter_(reporter),
        arena_(std::make_shared<Arena>(backend)),
        log_every_(job.config["log"]["every"].integer()),
        checkpoint_every_(job.config["checkpoint"]["every"]) {}

  void run(const std::string& config_text) {
    prepare();
    if (!resume(config_text)) return;

    Loader::Plan plan = loader_plan(job_.config, communicator_.rank(), communicator_.size());
    plan.first_step = done_;
    Loader loader(job_.training, job_.sampler, plan, arena_->backend());
    speed_.skip_pause();
    while (done_ < job_.steps) {
      step_->run(done_++, loader, is_time_to_save());
      // One step stays in flight, so that the device has work while the host reads the last.
      absorb_outcomes(1);
      const bool evaluates = is_evaluation_step();
      if (!evaluates && !is_checkpoint_step()) continue;
      absorb_outcomes(0);
      if (evaluates) evaluate();
      if (is_checkpoint_step()) save();
      speed_.skip_pause();
    }
    finish();
  }

 private:
  void prepare() {
    require_agreement(communicator_, job_.shared_facts());
    together(communicator_, [&] {
      step_.emplace(job_, communicator_, arena_);
      bytes_per_step_ = bytes_to_send(step_->prepare().graph());
      if (job_.evaluation)
        evaluator_.emplace(job_.task, *job_.evaluation, job_.config, communicator_, arena_);
    });
    const bool is_active = communicator_.rank() < job_.sampler.batch_size(0);
    replicas_.emplace(job_.task.model().state(), step_->state(), communicator_, is_active);
  }

  /// Gives every rank the state to start from. Returns false if nothing is left to do.
  bool resume(const std::string& config_text) {
    Facts start;
    on_first_rank([&] {
      archive_.emplace(job_, config_text, reporter_);
      if (archive_->is_finished()) start["finished"] = "";
      if (const Checkpoint* checkpoint = archive_->resumed()) {
        start["step"] = std::to_string(checkpoint->step);
        for (const auto& [name, value] : checkpoint->counters) start[name] = fmt::to_string(value);
      }
    });
    std::map<std::string, double> counters;
    for (const auto& [name, text] : broadcast_facts(communicator_, start))
      counters[name] = std::strtod(text.c_str(), nullptr);
    if (counters.contains("finished")) {
      reporter_.say(fmt::format(
          "the run in {} is finished, after {} steps; to go on, raise train.epochs or train.steps",
          job_.config["output"].path().string(), job_.steps));
      return false;
    }
    done_ = static_cast<int64_t>(counters["step"]);
    ledger_ = Ledger::from_counters(counters);

    const Checkpoint* checkpoint = archive_ ? archive_->resumed() : nullptr;
    report_plan(job_, *step_, communicator_.size(), reporter_);
    if (checkpoint != nullptr) report_resumption(*checkpoint);
    ledger_.planned_steps = static_cast<double>(job_.steps);
    replicas_->distribute(checkpoint);
    on_first_rank([&] { archive_->begin(); });
    return true;
  }

  void report_resumption(const Checkpoint& checkpoint) const {
    reporter_.say(fmt::format("resuming from the checkpoint of step {}", checkpoint.step));
    if (checkpoint.world_size != communicator_.size()) {
      reporter_.say(fmt::format(
          "the number of ranks goes from {} to {}: the global batch stays, and each rank's own "
          "state starts from the old ranks' mean",
          checkpoint.world_size, communicator_.size()));
    }
    if (ledger_.planned_steps != static_cast<double>(job_.steps)) {
      reporter_.say(
          fmt::format("the run goes from {} steps to {}: from here on, the schedule is recomputed "
                      "for the new length",
                      ledger_.planned_steps, job_.steps));
    }
  }

  bool is_evaluation_step() const {
    const Setting& every = job_.config["eval"]["every"];
    const int64_t period = every.is("epoch") ? job_.sampler.steps_per_epoch() : every.integer();
    return evaluator_ && (done_ % period == 0 || done_ == job_.steps);
  }

  bool is_checkpoint_step() const {
    return done_ == job_.steps || save_requested_ ||
           (!checkpoint_every_.is_duration() && done_ % checkpoint_every_.integer() == 0);
  }

  /// Clocks differ, so rank 0 alone decides, and its wish travels with the step's loss.
  bool is_time_to_save() const {
    return archive_ && checkpoint_every_.is_duration() &&
           std::chrono::duration<double>(Clock::now() - saved_at_).count() >=
               checkpoint_every_.seconds();
  }

  void absorb_outcomes(int left_pending) {
    while (step_->pending() > left_pending) {
      const StepOutcome outcome = step_->take_outcome();
      if (!first_step_at_) first_step_at_ = std::chrono::system_clock::now();
      ledger_.enter(outcome);
      ledger_.bytes_sent += static_cast<double>(bytes_per_step_);
      speed_.count_step(job_.sampler.batch_size(outcome.step), ledger_);
      save_requested_ |= outcome.wants_checkpoint;
      if (outcome.is_skipped) report_skip(outcome);
      report(outcome);
    }
  }

  void report_skip(const StepOutcome& outcome) const {
    const std::string cause = archive_ ? explain_skip(job_, outcome) : "";
    // However short a run is, it has failed if it made no update at all.
    const int64_t limit = std::min(job_.config["train"]["max_skipped_steps"].integer(), job_.steps);
    if (ledger_.skipped_in_a_row >= static_cast<double>(limit)) {
      throw JobError(fmt::format("stopped at step {}, after {} skipped steps in a row: {}",
                                 outcome.step + 1, ledger_.skipped_in_a_row, cause),
                     ExitStatus::failed);
    }
    reporter_.warn(fmt::format("step {} skipped: {}", outcome.step + 1, cause));
  }

  void report(const StepOutcome& outcome) {
    const int64_t step = outcome.step + 1;
    const double speed = speed_.samples_per_second(ledger_);
    const auto samples_left =
        job_.sampler.samples_before(job_.steps) - job_.sampler.samples_before(step);
    const Progress progress{.step = step,
                            .steps = job_.steps,
                            .epoch = job_.sampler.epoch_of(outcome.step),
                            .loss = ledger_.loss_sum / ledger_.loss_weight,
                            .learning_rate = job_.schedule->rate(outcome.step),
                            .samples_per_second = speed,
                            .seconds_left = static_cast<double>(samples_left) / speed};
    const bool is_report = step % log_every_ == 0 || step == job_.steps;
    reporter_.advance(progress, is_report);
    if (!is_report) return;
    log(step, "train",
        Record()
            .set("loss", progress.loss)
            .set("lr", progress.learning_rate)
            .set("gradient_norm", outcome.gradient_norm)
            .set("samples", job_.sampler.samples_before(step))
            .set("samples_per_second", speed)
            .set("skipped_steps", static_cast<int64_t>(ledger_.skipped_steps)));
    ledger_.loss_sum = ledger_.loss_weight = 0;
  }

  void log(int64_t step, std::string_view split, const Record& metrics) const {
    if (archive_)
      archive_->log(step, Record()
                              .set("epoch", job_.sampler.epoch_of(step - 1))
                              .set("split", split)
                              .update(metrics));
  }

  void evaluate() {
    replicas_->with_consensus([&] { evaluation_ = evaluator_->run(); });
    log(done_, "eval", evaluation_->record());
    const std::string accuracy =
        evaluation_->accuracy ? fmt::format(", accuracy {:.2f}%", *evaluation_->accuracy * 100)
                              : "";
    reporter_.say(fmt::format("step {}: evaluation loss {:.4f}{} on {} samples", done_,
                              evaluation_->loss, accuracy, evaluation_->count));
    if (archive_ && !std::isfinite(evaluation_->loss)) {
      reporter_.warn("the evaluation loss is not finite: " +
                     explain_evaluation_loss(*job_.evaluation, evaluation_->count));
    }
  }

  void save() {
    replicas_->gather([&](auto groups) {
      archive_->save(done_, communicator_.size(), ledger_, std::move(groups));
    });
    saved_at_ = Clock::now();
    save_requested_ = false;
  }

  void finish() {
    replicas_->with_consensus([&] {
      // A run that was killed after its last checkpoint has logged this evaluation already.
      if (evaluator_ && !evaluation_) evaluation_ = evaluator_->run();
      const Record record = summary();
      on_first_rank([&] { archive_->finish(record); });
    });
    reporter_.say(fmt::format("done: {} steps; the model is {}", done_,
                              RunFolder(job_.config["output"].path()).model().string()));
  }

  Record summary() const {
    Record record;
    record.set("steps", done_)
        .set("samples", job_.sampler.samples_before(done_))
        .set("skipped_steps", static_cast<int64_t>(ledger_.skipped_steps))
        .set("world_size", communicator_.size())
        .set("device", arena_->backend().name())
        .set("samples_per_second", speed_.samples_per_second(ledger_))
        .set("bytes_sent", static_cast<int64_t>(ledger_.bytes_sent))
        .set("peak_rss_bytes", peak_memory_of_any_rank(communicator_));
    if (first_step_at_)
      record.set("first_step_unix_time",
                 std::chrono::duration<double>(first_step_at_->time_since_epoch()).count());
    if (evaluation_) record.set("eval", evaluation_->record());
    return record;
  }

  void on_first_rank(const std::function<void()>& work) const {
    together(communicator_, [&] {
      if (communicator_.rank() == 0) work();
    });
  }

  const Job& job_;
  Communicator& communicator_;
  Reporter& reporter_;
  std::shared_ptr<Arena> arena_;
  int64_t log_every_;
  const Setting& checkpoint_every_;

  std::optional<TrainStep> step_;
  std::optional<Evaluator> evaluator_;
  std::optional<Replicas> replicas_;
  std::optional<Archive> archive_;  ///< On rank 0.
  int64_t bytes_per_step_ = 0;

  int64_t done_ = 0;  ///< Steps enqueued.
  Ledger ledger_;
  Speedometer speed_;
  std::optional<Evaluation> evaluation_;
  std::optional<std::chrono::system_clock::time_point> first_step_at_;
  Clock::time_point saved_at_ = Clock::now();
  bool save_requested_ = false;
};

}  // namespace

void train(const Job& job, const std::string& config_text, Communicator& communicator,
           Backend& backend, Reporter& reporter) {
  Trainer(job, communicator, backend, reporter).run(config_text);
}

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

  constexpr int64_t kLeastForBatchNorm = 8;
  if (step.uses_batch_statistics() && smallest < kLeastForBatchNorm) {
    reporter.warn(
        fmt::format("batch norm sees only {} samples at a time, so its statistics are noisy; raise "
                    "train.batch_size, or use fewer ranks or micro-batches",
                    micro_batch));
  }
  if (!step.unreached().empty()) {
    std::vector<std::string> names;
    for (const Variable& parameter : step.unreached()) names.push_back(parameter.name());
    reporter.warn(fmt::format("the loss does not depend on '{}', which will not train",
                              fmt::join(names, "', '")));
  }
}

}  // namespace tutti
