#include "train/journal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "dist/collectives.h"
#include "io/run_history.h"
#include "train/diagnosis.h"

namespace tutti {
namespace {

template <typename Clock>
double seconds_on() {
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

}  // namespace

Journal::Journal(const Job& job, Communicator& communicator, bool leads_replica,
                 const Counters& counters, const Archive* archive, Reporter& reporter)
    : job_(job),
      communicator_(communicator),
      leads_replica_(leads_replica),
      archive_(archive),
      reporter_(reporter),
      hosts_(all_gather(communicator, communicator.host_name())),
      ledger_(Ledger::from_counters(counters, job.task->objectives().size())),
      earlier_seconds_(ledger_.seconds),
      unshared_{.losses = std::vector<LossTotal>(ledger_.losses.size())},
      detector_(job, counters) {
  ledger_.planned_steps = static_cast<double>(job.steps);
}

void Journal::enter(const StepOutcome& outcome) {
  if (!first_step_unix_time_)
    first_step_unix_time_ = seconds_on<std::chrono::system_clock>() - seconds_since(outcome.ended);
  if (!outcome.is_local || leads_replica_) (outcome.is_local ? unshared_ : ledger_).enter(outcome);
  ledger_.bytes_sent += static_cast<double>(outcome.cost.bytes_sent);
  speed_.count_step(job_.sampler.batch_size(outcome.step), outcome.ended, ledger_);
  times_.enter(outcome.cost);
  if (!failure_) failure_ = detector_.observe(outcome);
  if (failure_ && !outcome.is_local) throw_any_failure();
  if (outcome.is_skipped && !failure_) report_skip(outcome);

  const int64_t done = outcome.step + 1;
  if (done % job_.config["log"]["every"].integer() == 0 || done == job_.steps) {
    report(outcome);
  } else {
    reporter_.advance(progress(outcome), false);
  }
}

void Journal::record_confusion(int64_t step, const Evaluation& evaluation) const {
  if (archive_ == nullptr || evaluation.confusion.empty()) return;
  Confusion confusion{step, class_names(job_.training.fields()), evaluation.confusion};
  confusion.classes.resize(confusion.counts.size());
  for (size_t i = 0; i < confusion.classes.size(); ++i) {
    if (confusion.classes[i].empty()) confusion.classes[i] = std::to_string(i);
  }
  write_confusion(archive_->folder(), confusion);
}

void Journal::enter(int64_t step, const Evaluation& evaluation) const {
  log(step, "eval", evaluation.record());
  record_confusion(step, evaluation);
  std::string values;
  for (const auto& [key, value] : evaluation.values) {
    values += key.ends_with("accuracy") ? fmt::format(", {} {:.2f}%", key, value * 100)
                                        : fmt::format(", {} {:.4f}", key, value);
  }
  reporter_.say(fmt::format("step {}: evaluation loss {:.4f}{} on {} samples", step,
                            evaluation.loss, values, evaluation.count));
  if (archive_ != nullptr && !std::isfinite(evaluation.loss)) {
    reporter_.warn("the evaluation loss is not finite: " +
                   explain_evaluation_loss(job_.evaluation.value()));
  }
}

void Journal::report_skip(const StepOutcome& outcome) {
  const int64_t step = outcome.step + 1;
  if (outcome.is_overflow) {
    reporter_.say(fmt::format(
        "step {} skipped: a float16 gradient overflowed, so the loss scale is halved", step));
  } else if (archive_ != nullptr) {
    reporter_.warn(fmt::format("step {} skipped{}: {}", step,
                               outcome.is_local ? " by rank 0's replica" : "",
                               explain_skip(job_, outcome)));
  } else if (outcome.is_local && leads_replica_ && unshared_skip_.empty()) {
    unshared_skip_ = fmt::format("step {} skipped by rank {}'s replica: {}", step,
                                 communicator_.rank(), explain_skip(job_, outcome));
  }
}

void Journal::share_skips(double elsewhere) {
  for (const std::string& line : all_gather(communicator_, std::exchange(unshared_skip_, {}))) {
    if (!line.empty()) reporter_.warn(line);
  }
  if (elsewhere > 0) {
    reporter_.warn(fmt::format(
        "other replicas skipped {} steps, whose loss or gradient was not finite", elsewhere));
  }
  throw_any_failure();
}

void Journal::throw_any_failure() const {
  try {
    together(communicator_, [&] {
      if (failure_) throw Error(*failure_);
    });
  } catch (const JobError& shared) {
    throw DivergenceError(shared.what());
  }
}

void Journal::check_result(int64_t steps, const Variables& weights) {
  if (leads_replica_) failure_ = detector_.judge_result(steps, weights);
  throw_any_failure();
}

Counters Journal::counters() {
  Counters all = ledger().counters();
  all.merge(detector_.counters());
  return all;
}

const Ledger& Journal::ledger() {
  ledger_.seconds = seconds();
  if (!job_.sync.fragments) return ledger_;
  std::vector<double> own{std::exchange(unshared_.skipped_steps, 0)};
  for (LossTotal& loss : unshared_.losses)
    own.insert(own.end(), {std::exchange(loss.sum, 0), std::exchange(loss.weight, 0)});
  const std::vector<double> sums =
      all_reduce(communicator_, Tensor::from({std::ssize(own)}, own)).wait().values();
  if (sums[0] > 0) share_skips(sums[0] - own[0]);
  ledger_.skipped_steps += sums[0];
  for (size_t i = 0; i < ledger_.losses.size(); ++i)
    ledger_.losses[i] = ledger_.losses[i] + LossTotal{sums[(2 * i) + 1], sums[(2 * i) + 2]};
  return ledger_;
}

Progress Journal::progress(const StepOutcome& outcome) const {
  const int64_t done = outcome.step + 1;
  double loss = 0;
  for (size_t i = 0; i < ledger_.losses.size(); ++i)
    loss += (ledger_.losses[i] + unshared_.losses[i]).mean();
  const double speed = speed_.samples_per_second(ledger_);
  const int64_t samples_left =
      job_.sampler.samples_before(job_.steps) - job_.sampler.samples_before(done);
  return {.step = done,
          .steps = job_.steps,
          .epoch = job_.sampler.epoch_of(done - 1),
          .loss = loss,
          .learning_rate = outcome.learning_rate,
          .samples_per_second = speed,
          .seconds_left = static_cast<double>(samples_left) / speed};
}

/// Returns the mean over the ranks.
TimeSheet::Entry Journal::compare_times() {
  const auto [compute, data, network, bytes] = times_.close();
  const std::vector<double> all =
      all_gather(communicator_, Tensor::from<double>({4}, {compute, data, network, bytes}))
          .wait()
          .values();
  std::vector<TimeSheet::Entry> ranks;
  for (size_t i = 0; i < all.size(); i += 4)
    ranks.push_back({all[i], all[i + 1], all[i + 2], all[i + 3]});
  if (const std::optional<TimeSheet::Straggler> slow = times_.judge(ranks)) {
    reporter_.warn(fmt::format(
        "rank {} ({}) is a straggler: it takes {:.1f} times as long as the others, mostly {}",
        slow->rank, hosts_[slow->rank], slow->factor,
        slow->waits_for_data ? "waiting for data" : "computing"));
  }
  // Replacing a file waits for the disk, so it is not done at every report.
  constexpr double kSecondsBetweenRecords = 30;
  if (!recorded_at_ || seconds_since(*recorded_at_) > kSecondsBetweenRecords) {
    record_times();
    recorded_at_ = Clock::now();
  }
  return mean_of(ranks);
}

void Journal::report(const StepOutcome& outcome) {
  const int64_t done = outcome.step + 1;
  const double arrived = seconds_on<std::chrono::steady_clock>();
  ledger();
  times_.enter_wait(seconds_on<std::chrono::steady_clock>() - arrived);
  const TimeSheet::Entry time = compare_times();

  Progress now = progress(outcome);
  now.compute_seconds = time.compute_seconds;
  now.data_seconds = time.data_seconds;
  now.network_seconds = time.network_seconds;
  now.bytes_per_step = std::llround(time.bytes_sent);
  reporter_.advance(now, true);
  Record record;
  record.set("loss", now.loss);
  const std::vector<Objective> objectives = job_.task->objectives();
  for (size_t i = 0; i < objectives.size(); ++i)
    record.set(objectives[i].loss_key(), std::exchange(ledger_.losses[i], {}).mean());
  log(done, "train",
      record.set("lr", now.learning_rate)
          .set("gradient_norm", outcome.gradient_norm)
          .set("samples", job_.sampler.samples_before(done))
          .set("samples_per_second", now.samples_per_second)
          .set("skipped_steps", static_cast<int64_t>(ledger_.skipped_steps))
          .set("compute_seconds", now.compute_seconds)
          .set("data_seconds", now.data_seconds)
          .set("network_seconds", now.network_seconds)
          .set("bytes_sent", static_cast<int64_t>(ledger_.bytes_sent)));
}

void Journal::log(int64_t step, std::string_view split, const Record& metrics) const {
  if (archive_ == nullptr) return;
  const Record place = Record().set("epoch", job_.sampler.epoch_of(step - 1)).set("split", split);
  archive_->log(step, split, Record(place).update(metrics).set("seconds", seconds()));
}

double Journal::seconds() const { return earlier_seconds_ + seconds_since(started_); }

void Journal::record_times() const {
  if (archive_ == nullptr || times_.so_far().empty()) return;
  std::vector<RankTime> ranks;
  for (const TimeSheet::Entry& time : times_.so_far())
    ranks.push_back(
        {hosts_[ranks.size()], time.compute_seconds, time.data_seconds, time.network_seconds});
  write_times(archive_->folder(), ranks);
}

Record Journal::summary(int64_t steps) const {
  Record record;
  record.set("steps", steps)
      .set("samples", job_.sampler.samples_before(steps))
      .set("seconds", seconds())
      .set("skipped_steps", static_cast<int64_t>(ledger_.skipped_steps))
      .set("samples_per_second", speed_.samples_per_second(ledger_))
      .set("bytes_sent", static_cast<int64_t>(ledger_.bytes_sent));
  if (first_step_unix_time_) record.set("first_step_unix_time", *first_step_unix_time_);
  return record;
}

}  // namespace tutti
