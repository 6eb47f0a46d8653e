#include "train/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "dist/collectives.h"
#include "dist/health/pulse.h"
#include "train/agreement.h"
#include "train/archive.h"
#include "train/evaluator.h"
#include "train/journal.h"
#include "train/memory_shortage.h"
#include "train/plan_report.h"
#include "train/pretrained.h"
#include "train/profiler.h"
#include "train/replicas.h"
#include "train/skipped_samples.h"
#include "train/stopwatch.h"

namespace tutti {
namespace {

/// Not getrusage's figure, which starts at the size of the process that started this one.
int64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

int64_t peak_memory_of_any_rank(Communicator& communicator) {
  const Tensor own = Tensor::from<int64_t>({1}, {peak_memory()});
  const Tensor all = all_gather(communicator, own).wait();
  return std::ranges::max(all.elements<int64_t>());
}

class Trainer {
 public:
  Trainer(const Job& job, const Station& station, Reporter& reporter, Oversight& oversight)
      : job_(job),
        communicator_(station.hosts),
        devices_(station.devices),
        reporter_(reporter),
        oversight_(oversight),
        arena_(std::make_shared<Arena>(station.backend)),
        checkpoint_every_(job.config["checkpoint"]["every"]),
        monitor_(job.monitor()) {}

  Ending run(const std::string& config_text) {
    prepare();
    if (!resume(config_text)) return {done_, true};
    try {
      take_steps();
      if (is_over()) finish();
    } catch (const DivergenceError&) {
      step_->settle(communicator_);
      on_first_rank([&] { archive_->record_divergence(journal_->healthy_step()); });
      throw;
    }
    if (archive_) oversight_.end(done_, is_over());
    return {done_, is_over()};
  }

 private:
  void take_steps() {
    Loader loader = step_->make_loader(done_);
    Profiler profiler(job_.config, folder(), communicator_, arena_->backend(), reporter_);
    const Doing doing(Activity::computing);
    const Stopwatch training(seconds_.training);
    journal_->skip_pause();
    while (!is_over() && granted_ != Wish::stop) {
      Pulse::set_step(done_ + 1);
      profiler.before_step(done_ + 1);
      step_->run({done_++, monitor_.plateaus(), own_wish()}, loader);
      // One step stays in flight, so that the device has work while the host reads the last.
      absorb_outcomes(1);
      const bool evaluates = is_evaluation_step();
      if (!evaluates && !is_checkpoint_step()) continue;
      absorb_outcomes(0);
      profiler.pause();
      if (evaluates) evaluate();
      if (is_checkpoint_step()) save();
      journal_->skip_pause();
    }
    profiler.finish();
    journal_->record_times();
  }

  void prepare() {
    const Doing doing(Activity::compiling);
    require_agreement(communicator_, job_.shared_facts());
    std::vector<int> groups = host_labels(communicator_);
    together(communicator_, [&] { groups = job_.group_labels(groups); });
    topology_.emplace(devices_, groups);
    together(communicator_, [&] {
      prepare_step();
      if (job_.evaluation)
        evaluator_.emplace(*job_.task, job_.metrics, *job_.evaluation, job_.config, communicator_,
                           arena_);
    });
    const Replicas::Seat seat{communicator_.rank() < job_.sampler.batch_size(0),
                              topology_->leader()};
    replicas_.emplace(job_.task->model().state(), step_->state(), communicator_, seat);
  }

  /// Takes the step's memory at once, so that a shortage shows before anything is written.
  void prepare_step() {
    Backend& backend = arena_->backend();
    try {
      step_.emplace(job_, job_.sync, *topology_, arena_);
      step_->prepare();
      if (backend.is_host()) return;
      const Memory batches = backend.allocate(upload_bytes(job_, communicator_.size()));
      arena_->data();
    } catch (const OutOfMemoryError&) {
      if (!backend.free_memory()) throw;
      step_.reset();
      throw InputError(explain_memory_shortage(job_, *topology_, backend));
    }
  }

  /// A failed collective may let the device finish with wrong numbers, which must not be kept.
  void await_device() const {
    arena_->backend().stream().synchronize();
    devices_.poll();
  }

  /// Gives every rank the state to start from. Returns false if nothing is left to do.
  bool resume(const std::string& config_text) {
    Facts start;
    on_first_rank([&] {
      const auto reread = [this](const std::string& text) { return oversight_.reread(text); };
      archive_.emplace(job_, config_text, reread, reporter_);
      if (archive_->has_results())
        start[archive_->has_other_export() ? "exports anew" : "has results"] = "";
      if (archive_->has_best()) start["has best"] = "";
      if (const Checkpoint* checkpoint = archive_->resumed()) {
        start["step"] = std::to_string(checkpoint->step);
        for (const auto& [name, value] : checkpoint->counters) start[name] = fmt::to_string(value);
      } else {
        load_weights(job_.task->model(), job_.config["model"], reporter_);
      }
    });
    Counters counters;
    for (const auto& [name, text] : broadcast_facts(communicator_, start))
      counters[name] = std::strtod(text.c_str(), nullptr);
    done_ = static_cast<int64_t>(counters["step"]);
    monitor_.restore(counters);
    if (counters.contains("has results") && is_over()) {
      reporter_.say(
          fmt::format("the run in {} is finished, after {} steps; to go on, raise {}",
                      job_.config["output"].path().string(), done_,
                      done_ < job_.steps ? "eval.patience" : "train.epochs or train.steps"));
      return false;
    }
    if (!counters.contains("has best")) forget_best();
    report_plan(job_, *step_, communicator_.size(), reporter_);
    const Checkpoint* checkpoint = archive_ ? archive_->resumed() : nullptr;
    if (done_ == 0) {
      replicas_->share_model();
    } else {
      bool has_folded = false;
      step_->with_average([&] { has_folded = replicas_->restore(checkpoint); });
      if (checkpoint != nullptr) report_resumption(*checkpoint, has_folded);
    }
    on_first_rank([&] {
      archive_->begin();
      oversight_.begin(archive_->folder(), done_);
    });
    journal_.emplace(job_, communicator_, topology_->is_leader(), counters,
                     archive_ ? &*archive_ : nullptr, reporter_);
    // `tutti export` takes the choice of weights from the checkpoint's config.
    if (counters.contains("exports anew") && is_over()) save();
    return true;
  }

  /// Release 0.1 kept the best weights only if it was to export them.
  void forget_best() {
    if (monitor_.best() && exports_best(job_.config)) {
      reporter_.say(fmt::format(
          "the weights of step {} were not kept, so the search for the best starts from here",
          monitor_.best_step()));
    }
    monitor_.forget_best();
  }

  void report_resumption(const Checkpoint& checkpoint, bool has_folded) const {
    reporter_.say(fmt::format("resuming from the checkpoint of step {}", checkpoint.step));
    if (checkpoint.world_size != communicator_.size()) {
      reporter_.say(
          fmt::format("the number of ranks goes from {} to {}, with the same global batch",
                      checkpoint.world_size, communicator_.size()));
    }
    if (has_folded) {
      reporter_.say(
          "the old ranks' own replicas, residuals and statistics are folded into their mean, which "
          "every rank starts from");
    }
    if (const Ledger ledger = Ledger::from_counters(checkpoint.counters, 0);
        ledger.planned_steps != static_cast<double>(job_.steps)) {
      reporter_.say(
          fmt::format("the run goes from {} steps to {}: from here on, the schedule is recomputed "
                      "for the new length",
                      ledger.planned_steps, job_.steps));
    }
  }

  bool is_over() const { return done_ == job_.steps || monitor_.wants_stop(); }
  /// Only rank 0 may write to it.
  RunFolder folder() const {
    return archive_ ? archive_->folder() : RunFolder(job_.config["output"].path());
  }

  bool ends_evaluation_period() const {
    const Setting& every = job_.config["eval"]["every"];
    return done_ % (every.is("epoch") ? job_.sampler.steps_per_epoch() : every.integer()) == 0;
  }

  bool is_evaluation_step() const {
    return (evaluator_ || job_.task->makes_samples()) &&
           (ends_evaluation_period() || done_ == job_.steps);
  }

  bool is_checkpoint_step() const {
    return is_over() || granted_ != Wish::none ||
           (!checkpoint_every_.is_duration() && done_ % checkpoint_every_.integer() == 0);
  }

  /// It travels with the step's loss. Clocks differ, so rank 0 alone says when it is time to save.
  Wish own_wish() {
    const Stopwatch watching(seconds_.health);
    if (archive_) archive_->check_saving();
    if (oversight_.wants_stop()) return Wish::stop;
    const bool is_due = archive_ && checkpoint_every_.is_duration() &&
                        seconds_since(saved_at_) >= checkpoint_every_.seconds();
    return is_due ? Wish::save : Wish::none;
  }

  void absorb_outcomes(int left_pending) {
    // Replicas that step on their own do not hear of a wish, and meet for it only now and then.
    constexpr int64_t kStepsBetweenMeetings = 32;
    while (step_->pending() > left_pending) {
      const StepOutcome outcome = step_->take_outcome();
      devices_.poll();
      journal_->enter(outcome);
      if (!outcome.is_local) {
        granted_ = std::max(granted_, outcome.wish);
      } else if ((outcome.step + 1) % kStepsBetweenMeetings == 0) {
        meet(outcome.wish);
      }
    }
  }

  void meet(Wish wish) {
    constexpr uint8_t kFailed = UINT8_MAX;
    const uint8_t own = journal_->has_failed() ? kFailed : static_cast<uint8_t>(wish);
    const Tensor all = all_gather(communicator_, Tensor::from<uint8_t>({1}, {own})).wait();
    const uint8_t strongest = std::ranges::max(all.elements<uint8_t>());
    if (strongest == kFailed) journal_->throw_any_failure();
    granted_ = std::max(granted_, static_cast<Wish>(strongest));
  }

  /// Calls `work` while every rank's model is the one that the run has come to.
  void with_result(const std::function<void()>& work) const {
    step_->with_average([&] { replicas_->with_consensus(work); });
  }

  void evaluate() {
    const Doing doing(Activity::evaluating);
    await_device();
    with_result([&] {
      bool is_best = false;
      if (evaluator_) {
        evaluation_ = evaluator_->run();
        is_best = monitor_.observe(done_, *evaluation_, ends_evaluation_period());
      }
      on_first_rank([&] {
        if (is_best) archive_->keep_best();
        if (job_.task->makes_samples())
          archive_->write_sample(done_, job_.task->make_sample(job_.seed(), arena_->backend()));
      });
    });
    if (evaluation_) journal_->enter(done_, *evaluation_);
    if (done_ < job_.steps && monitor_.wants_stop())
      reporter_.say("stopping early: " + monitor_.verdict());
  }

  void save() {
    step_->settle(communicator_);
    await_device();
    const Doing doing(Activity::saving);
    const Stopwatch saving(seconds_.checkpoints);
    record_skipped(job_, folder(), communicator_, reporter_);
    const bool is_last = is_over() || granted_ == Wish::stop;
    Counters counters = journal_->counters();
    counters.merge(monitor_.counters());
    step_->with_average([&] {
      replicas_->gather([&](auto groups) {
        archive_->save(done_, journal_->healthy_step(), communicator_.size(), counters,
                       std::move(groups), is_last);
      });
    });
    saved_at_ = Clock::now();
    if (granted_ == Wish::save) granted_ = Wish::none;
  }

  void finish() {
    const Doing doing(Activity::saving);
    const int64_t exported =
        exports_best(job_.config) && monitor_.best() ? monitor_.best_step() : done_;
    with_result([&] {
      journal_->check_result(done_, step_->trained());
      // A run that was killed after its last checkpoint has logged this evaluation already.
      if (evaluator_ && !evaluation_) {
        evaluation_ = evaluator_->run();
        journal_->record_confusion(done_, *evaluation_);
      }
      if (exported != done_) restore_best();
      const Record record = summary().set("exported_step", exported);
      on_first_rank([&] { archive_->finish(exported, record); });
    });
    reporter_.say(fmt::format("done: {} steps; the model{} is {}", done_,
                              exported == done_ ? "" : fmt::format(" of step {}", exported),
                              shown(folder().model())));
  }

  /// The confusion matrix in the run folder is to be that of the exported model.
  void restore_best() {
    on_first_rank([&] { archive_->restore_best(); });
    if (!evaluation_ || evaluation_->confusion.empty()) return;
    replicas_->share_model();
    journal_->record_confusion(monitor_.best_step(), evaluator_->run());
  }

  Record summary() const {
    Record record = journal_->summary(done_);
    Record sets;
    for (const auto& [set, remarks] : job_.data_remarks()) {
      Record counts;
      for (const Remark& remark : remarks) counts.set(remark.what, remark.count);
      record.set("data", sets.set(set, counts));
    }
    record.set("world_size", communicator_.size())
        .set("device", arena_->backend().name())
        .set("peak_rss_bytes", peak_memory_of_any_rank(communicator_))
        .set("skipped_samples", record_skipped(job_, folder(), communicator_, reporter_))
        .set("stopped_early", done_ < job_.steps)
        .set("training_seconds", seconds_.training)
        .set("checkpoint_seconds", seconds_.checkpoints)
        .set("health_seconds", seconds_.health + time_spent_on_pulse());
    if (evaluation_) record.set("eval", evaluation_->record());
    if (const std::optional<Record> best = monitor_.best()) record.set("best", *best);
    return record;
  }

  void on_first_rank(const std::function<void()>& work) const {
    together(communicator_, [&] {
      if (communicator_.rank() == 0) work();
    });
  }

  const Job& job_;
  Communicator& communicator_;
  Communicator& devices_;
  Reporter& reporter_;
  Oversight& oversight_;
  std::shared_ptr<Arena> arena_;

  const Setting& checkpoint_every_;
  Monitor monitor_;

  std::optional<Topology> topology_;
  std::optional<TrainStep> step_;
  std::optional<Evaluator> evaluator_;
  std::optional<Replicas> replicas_;
  std::optional<Archive> archive_;  ///< On rank 0.
  std::optional<Journal> journal_;

  int64_t done_ = 0;  ///< Steps enqueued.

  std::optional<Evaluation> evaluation_;

  Clock::time_point saved_at_ = Clock::now();
  Wish granted_ = Wish::none;  ///< The same on all ranks.
  struct {
    double training = 0;
    double checkpoints = 0;
    double health = 0;
  } seconds_;
};

}  // namespace

Ending train(const Job& job, const std::string& config_text, const Station& station,
             Reporter& reporter, Oversight& oversight) {
  return Trainer(job, station, reporter, oversight).run(config_text);
}

}  // namespace tutti
