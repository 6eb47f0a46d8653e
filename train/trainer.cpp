#include "train/trainer.h"
#include "train/imported.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>

#include "dist/collectives.h"
#include "train/agreement.h"
#include "train/archive.h"
#include "train/evaluator.h"
#include "train/journal.h"
#include "train/memory_shortage.h"
#include "train/pretrained.h"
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
  Trainer(const Job& job, Communicator& communicator, Communicator& devices, Backend& backend,
          Reporter& reporter)
      : job_(job),
        communicator_(communicator),
        devices_(devices),
        reporter_(reporter),
        arena_(std::make_shared<Arena>(backend)),
        checkpoint_every_(job.config["checkpoint"]["every"]),
        monitor_(job.monitor()) {}

  void run(const std::string& config_text) {
    prepare();
    if (!resume(config_text)) return;

    Loader loader = step_->make_loader(done_);
    journal_->skip_pause();
    while (!is_over()) {
      step_->run({done_++, monitor_.plateaus(), is_time_to_save()}, loader);
      // One step stays in flight, so that the device has work while the host reads the last.
      absorb_outcomes(1);
      const bool evaluates = is_evaluation_step();
      if (!evaluates && !is_checkpoint_step()) continue;
      absorb_outcomes(0);
      if (evaluates) evaluate();
      if (is_checkpoint_step()) save();
      journal_->skip_pause();
    }
    finish();
  }

 private:
  void prepare() {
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
      archive_.emplace(job_, config_text, reporter_);
      if (archive_->has_results()) start["has results"] = "";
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
    if (exports_best() && !counters.contains("has best")) monitor_.forget_best();
    const Ledger ledger = Ledger::from_counters(counters, step_->descents().size());
    report_plan(job_, *step_, communicator_.size(), reporter_);
    const Checkpoint* checkpoint = archive_ ? archive_->resumed() : nullptr;
    if (done_ == 0) {
      replicas_->share_model();
    } else {
      bool has_folded = false;
      step_->with_average([&] { has_folded = replicas_->restore(checkpoint); });
      if (checkpoint != nullptr) report_resumption(*checkpoint, has_folded, ledger);
    }
    on_first_rank([&] { archive_->begin(); });
    journal_.emplace(job_, communicator_, topology_->is_leader(), ledger,
                     archive_ ? &*archive_ : nullptr, reporter_);
    return true;
  }

  void report_resumption(const Checkpoint& checkpoint, bool has_folded,
                         const Ledger& ledger) const {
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
    if (ledger.planned_steps != static_cast<double>(job_.steps)) {
      reporter_.say(
          fmt::format("the run goes from {} steps to {}: from here on, the schedule is recomputed "
                      "for the new length",
                      ledger.planned_steps, job_.steps));
    }
  }

  bool is_over() const { return done_ == job_.steps || monitor_.wants_stop(); }
  bool exports_best() const { return job_.config["checkpoint"]["export"].is("best"); }

  bool is_evaluation_step() const {
    const Setting& every = job_.config["eval"]["every"];
    const int64_t period = every.is("epoch") ? job_.sampler.steps_per_epoch() : every.integer();
    return (evaluator_ || job_.task->makes_samples()) &&
           (done_ % period == 0 || done_ == job_.steps);
  }

  bool is_checkpoint_step() const {
    return is_over() || save_requested_ ||
           (!checkpoint_every_.is_duration() && done_ % checkpoint_every_.integer() == 0);
  }

  /// Clocks differ, so rank 0 alone decides, and its wish travels with the step's loss.
  bool is_time_to_save() const {
    return archive_ && checkpoint_every_.is_duration() &&
           std::chrono::duration<double>(Clock::now() - saved_at_).count() >=
               checkpoint_every_.seconds();
  }

  void absorb_outcomes(int left_pending) {
    // Replicas that step on their own do not hear of the wish, and meet for it only now and then.
    constexpr int64_t kStepsBetweenMeetings = 32;
    while (step_->pending() > left_pending) {
      const StepOutcome outcome = step_->take_outcome();
      devices_.poll();
      journal_->enter(outcome);
      if (!outcome.is_local) {
        save_requested_ |= outcome.wants_checkpoint;
      } else if (checkpoint_every_.is_duration() &&
                 (outcome.step + 1) % kStepsBetweenMeetings == 0) {
        save_requested_ |=
            !broadcast(communicator_, outcome.wants_checkpoint ? "save" : "").empty();
      }
    }
  }

  /// Calls `work` while every rank's model is the one that the run has come to.
  void with_result(const std::function<void()>& work) const {
    step_->with_average([&] { replicas_->with_consensus(work); });
  }

  void evaluate() {
    await_device();
    with_result([&] {
      bool is_best = false;
      if (evaluator_) {
        evaluation_ = evaluator_->run();
        is_best = monitor_.observe(done_, *evaluation_);
      }
      on_first_rank([&] {
        if (is_best && exports_best()) archive_->keep_best();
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
    Counters counters = journal_->ledger().counters();
    counters.merge(monitor_.counters());
    step_->with_average([&] {
      replicas_->gather([&](auto groups) {
        archive_->save(done_, communicator_.size(), counters, std::move(groups));
      });
    });
    saved_at_ = Clock::now();
    save_requested_ = false;
  }

  void finish() {
    const int64_t exported = exports_best() && monitor_.best() ? monitor_.best_step() : done_;
    with_result([&] {
      // A run that was killed after its last checkpoint has logged this evaluation already.
      if (evaluator_ && !evaluation_) evaluation_ = evaluator_->run();
      const Record record = summary();
      on_first_rank([&] { archive_->finish(exported, record); });
    });
    reporter_.say(fmt::format("done: {} steps; the model{} is {}", done_,
                              exported == done_ ? "" : fmt::format(" of step {}", exported),
                              RunFolder(job_.config["output"].path()).model().string()));
  }

  Record summary() const {
    Record record = journal_->summary(done_);
    record.set("world_size", communicator_.size())
        .set("device", arena_->backend().name())
        .set("peak_rss_bytes", peak_memory_of_any_rank(communicator_))
        .set("stopped_early", done_ < job_.steps);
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
  bool save_requested_ = false;
};

}  // namespace

void train(const Job& job, const std::string& config_text, Communicator& communicator,
           Communicator& devices, Backend& backend, Reporter& reporter) {
  Trainer(job, communicator, devices, backend, reporter).run(config_text);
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
  if (const ImportedModel* imported = as_imported(job.task->model())) {
    for (const std::string& warning : imported->warnings()) reporter.warn(warning);
  }

  constexpr int64_t kLeastForBatchNorm = 8;
  const bool is_full = !job.sync.fragments;
  int64_t seen = smallest;
  if (job.sync.has_global_batch_norm) {
    // A node's ranks are not known here, so such a group counts as the whole job.
    const Setting& group = job.sync.settings["group"];
    seen = batch * (is_full || group.is("node") ? ranks : group.integer()) / ranks /
           last.micro_batches;
  }
  if (std::ranges::any_of(step.descents(), &Descent::uses_batch_statistics) &&
      seen < kLeastForBatchNorm) {
    reporter.warn(
        fmt::format("batch norm sees only {} samples at a time, so its statistics are noisy; raise "
                    "train.batch_size, or use fewer ranks or micro-batches{}",
                    job.sync.has_global_batch_norm ? std::to_string(seen) : micro_batch,
                    is_full && !job.sync.has_global_batch_norm ? ", or set sync.batch_norm" : ""));
  }
  std::vector<std::string> names;
  for (const Descent& descent : step.descents()) {
    for (const Variable& parameter : descent.unreached()) names.push_back(parameter.name());
  }
  if (!names.empty()) {
    reporter.warn(fmt::format("the loss does not depend on '{}', which will not train",
                              fmt::join(names, "', '")));
  }
}

}  // namespace tutti
