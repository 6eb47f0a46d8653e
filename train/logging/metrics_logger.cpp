#include "train/logging/metrics_logger.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>
#include "dist/collectives.h"
#include "dist/sharding.h"
#include "io/run/run_history.h"
#include "train/logging/diagnosis.h"

namespace tutti {
namespace {

std::vector<ClassFigures> figures_of(const ClassTally& tally) {
  constexpr double kLeastStep = 0.015;  // Of a curve, as it is drawn.
  std::vector<ClassFigures> classes;
  for (size_t i = 0; i < tally.outcomes().size(); ++i) {
    const Outcomes& own = tally.outcomes()[i];
    ClassFigures& figures = classes.emplace_back(
        ClassFigures{tally.form().names[i],
                     own.actual,
                     {{"precision", own.precision()}, {"recall", own.recall()}, {"f1", own.f1()}}});
    const std::vector curve =
        tally.form().keeps_scores ? tally.scores()[i].curve() : std::vector<ScoreCounts::Point>();
    if (curve.empty()) continue;
    figures.metrics.insert(
        {{"auroc", area_under_roc(curve)}, {"average_precision", average_precision(curve)}});
    const auto rounded = [](double x) { return std::round(x * 1e4) / 1e4; };
    for (const ScoreCounts::Point& point : curve) {
      const std::array own_point{rounded(point.false_positive_rate), rounded(point.recall),
                                 rounded(point.precision)};
      const auto& drawn = figures.curve;
      if (drawn.empty() || &point == &curve.back() ||
          own_point[0] + own_point[1] >= drawn.back()[0] + drawn.back()[1] + kLeastStep)
        figures.curve.push_back(own_point);
    }
  }
  return classes;
}

void add_step(RunTotals& totals, const StepOutcome& outcome) {
  if (outcome.is_skipped) {
    ++totals.skipped_steps;
    return;
  }
  for (size_t i = 0; i < totals.losses.size(); ++i)
    totals.losses[i] = totals.losses[i] + outcome.losses[i];
}

/// 0 unless the data is text.
int64_t tokens_in_step(const StepPlan& plan, int64_t step) {
  const Dataset& data = plan.data.dataset();
  const Field& input = plan.data.source();
  if (!input.is_packed && !input.is_padded)
    return data.token_count(0) * plan.sampler.batch_size(step);
  int64_t tokens = 0;
  for (int64_t position = 0; position < plan.sampler.batch_size(step); ++position)
    tokens += data.token_count(plan.sampler.sample(step, position));
  return tokens;
}

template <typename AnyClock>
double seconds_on() {
  return std::chrono::duration<double>(AnyClock::now().time_since_epoch()).count();
}

}  // namespace

MetricsLogger::MetricsLogger(const StepPlan& plan, int64_t every, const RunState& resumed,
                             const Rank& rank)
    : plan_(plan),
      every_(every),
      communicator_(&rank.communicator),
      leads_replica_(rank.leads_replica),
      log_(rank.log),
      reporter_(rank.reporter),
      hosts_(all_gather(*communicator_, communicator_->host_name())),
      totals_(resumed.totals),
      earlier_seconds_(totals_.seconds),
      detector_(plan, resumed.divergence) {
  totals_.planned_steps = plan.config.steps;
  totals_.losses.resize(plan.task.objectives().size());
  unshared_.losses.resize(totals_.losses.size());
}

void MetricsLogger::log_step(const StepOutcome& outcome) {
  if (!first_step_unix_time_)
    first_step_unix_time_ = seconds_on<std::chrono::system_clock>() - seconds_since(outcome.ended);
  if (!outcome.is_local || leads_replica_)
    add_step(outcome.is_local ? unshared_ : totals_, outcome);
  totals_.bytes_sent += outcome.cost.bytes_sent;
  const bool may_write = log_ != nullptr || communicator_->consensus() != nullptr;
  speed_.count_step(plan_.sampler.batch_size(outcome.step),
                    may_write ? tokens_in_step(plan_, outcome.step) : 0, outcome.ended, totals_);
  times_.enter(outcome.cost);
  if (!failure_) failure_ = detector_.observe(outcome);
  if (failure_ && !outcome.is_local) throw_any_failure();
  if (outcome.is_skipped && !failure_) report_skip(outcome);

  const int64_t done = outcome.step + 1;
  latest_ = {done, outcome.learning_rate, outcome.gradient_norm};
  if (done % every_ == 0 || done == plan_.config.steps) {
    due_ = latest_;
    report_if_due();
  } else {
    reporter_.advance(progress(done, outcome.learning_rate), false);
  }
}

void MetricsLogger::end_after(int64_t steps) {
  if (steps % every_ != 0) due_ = {steps, latest_.learning_rate, latest_.gradient_norm};
}

void MetricsLogger::record_confusion(int64_t step, const Evaluation& evaluation) const {
  if (log_ != nullptr && evaluation.classes)
    write_class_figures(log_->folder(), figures_of(*evaluation.classes));
  if (log_ == nullptr || evaluation.confusion.empty()) return;
  Confusion confusion{step, plan_.task.label_names(), evaluation.confusion};
  confusion.classes.resize(confusion.counts.size());
  for (size_t i = 0; i < confusion.classes.size(); ++i) {
    if (confusion.classes[i].empty()) confusion.classes[i] = std::to_string(i);
  }
  write_confusion(log_->folder(), confusion);
}

void MetricsLogger::log_evaluation(int64_t step, const Evaluation& evaluation,
                                   const Pipeline& data) {
  log(step, "eval", evaluation.record());
  record_confusion(step, evaluation);
  std::string values;
  for (const auto& [key, value] : evaluation.values) {
    if (key.find('/') != std::string::npos) continue;  // Of one class.
    values += key.ends_with("accuracy") ? fmt::format(", {} {:.2f}%", key, value * 100)
                                        : fmt::format(", {} {:.4f}", key, value);
  }
  reporter_.say(fmt::format("step {}: evaluation loss {:.4f}{} on {} samples", step,
                            evaluation.loss, values, evaluation.count));
  if (log_ != nullptr && !std::isfinite(evaluation.loss)) {
    reporter_.warn("the evaluation loss is not finite: " + explain_evaluation_loss(data));
  }
}

void MetricsLogger::report_skip(const StepOutcome& outcome) {
  const int64_t step = outcome.step + 1;
  if (outcome.is_overflow) {
    reporter_.say(fmt::format(
        "step {} skipped: a float16 gradient overflowed, so the loss scale is halved", step));
  } else if (log_ != nullptr) {
    reporter_.warn(fmt::format("step {} skipped{}: {}", step,
                               outcome.is_local ? " by rank 0's replica" : "",
                               explain_skip(plan_, outcome)));
  } else if (outcome.is_local && leads_replica_ && unshared_skip_.empty()) {
    unshared_skip_ = fmt::format("step {} skipped by rank {}'s replica: {}", step,
                                 communicator_->rank(), explain_skip(plan_, outcome));
  }
}

void MetricsLogger::gather_skips(int64_t elsewhere) {
  for (const std::string& line : all_gather(*communicator_, std::exchange(unshared_skip_, {}))) {
    if (!line.empty()) reporter_.warn(line);
  }
  if (elsewhere > 0) {
    reporter_.warn(fmt::format(
        "other replicas skipped {} steps, whose loss or gradient was not finite", elsewhere));
  }
  throw_any_failure();
}

void MetricsLogger::throw_any_failure() const {
  try {
    together(*communicator_, [&] {
      if (failure_) throw Error(*failure_);
    });
  } catch (const JobError& shared) {
    throw DivergenceError(shared.what());
  }
}

void MetricsLogger::check_result(int64_t steps, const Variables& weights) {
  if (leads_replica_ || has_shards(weights)) failure_ = detector_.judge_result(steps, weights);
  throw_any_failure();
}

const RunTotals& MetricsLogger::reduced_totals() {
  totals_.seconds = seconds();
  if (!plan_.sync.has_local_steps()) return totals_;
  std::vector<double> own{static_cast<double>(unshared_.skipped_steps)};
  for (const LossTotal& loss : unshared_.losses) own.insert(own.end(), {loss.sum, loss.weight});
  const std::vector<double> sums =
      all_reduce(*communicator_, Tensor::from({std::ssize(own)}, own)).wait().values();
  unshared_.skipped_steps = 0;
  totals_.skipped_steps += std::llround(sums[0]);
  for (size_t i = 0; i < totals_.losses.size(); ++i) {
    unshared_.losses[i] = {};
    totals_.losses[i] = totals_.losses[i] + LossTotal{sums[(2 * i) + 1], sums[(2 * i) + 2]};
  }
  if (sums[0] > 0) gather_skips(std::llround(sums[0] - own[0]));
  return totals_;
}

Progress MetricsLogger::progress(int64_t done, double learning_rate) const {
  double loss = 0;
  for (size_t i = 0; i < totals_.losses.size(); ++i)
    loss += (totals_.losses[i] + unshared_.losses[i]).mean();
  const double speed = speed_.samples_per_second(totals_);
  const int64_t samples_left =
      plan_.sampler.samples_before(plan_.config.steps) - plan_.sampler.samples_before(done);
  return {.step = done,
          .steps = plan_.config.steps,
          .epoch = plan_.sampler.epoch_of(done - 1),
          .loss = loss,
          .learning_rate = learning_rate,
          .samples_per_second = speed,
          .tokens_per_second = speed_.tokens_per_second(totals_),
          .seconds_left = static_cast<double>(samples_left) / speed};
}

/// Returns the mean over the ranks.
StepTimer::Entry MetricsLogger::compare_times() {
  const auto [compute, data, network, bytes] = times_.close();
  const std::vector<double> all =
      all_gather(*communicator_, Tensor::from<double>({4}, {compute, data, network, bytes}))
          .wait()
          .values();
  std::vector<StepTimer::Entry> ranks;
  for (size_t i = 0; i < all.size(); i += 4)
    ranks.push_back({all[i], all[i + 1], all[i + 2], all[i + 3]});
  if (const std::optional<StepTimer::Straggler> slow = times_.judge(ranks)) {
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

void MetricsLogger::report_if_due() {
  if (!due_) return;
  const auto [done, learning_rate, gradient_norm] = *due_;
  const double arrived = seconds_on<std::chrono::steady_clock>();
  reduced_totals();
  times_.enter_wait(seconds_on<std::chrono::steady_clock>() - arrived);
  const StepTimer::Entry time = compare_times();
  due_.reset();
  // Rank 0 has taken part in this report, so it has written all before it.
  if (has_writer_) backlog_.clear();

  Progress now = progress(done, learning_rate);
  now.compute_seconds = time.compute_seconds;
  now.data_seconds = time.data_seconds;
  now.network_seconds = time.network_seconds;
  now.bytes_per_step = std::llround(time.bytes_sent);
  reporter_.advance(now, true);
  Json record{{"loss", now.loss}};
  const std::vector<Objective> objectives = plan_.task.objectives();
  for (size_t i = 0; i < objectives.size(); ++i)
    record[objectives[i].loss_key()] = std::exchange(totals_.losses[i], {}).mean();
  record.update({{"lr", now.learning_rate},
                 {"gradient_norm", gradient_norm},
                 {"samples", plan_.sampler.samples_before(done)},
                 {"samples_per_second", now.samples_per_second},
                 {"skipped_steps", totals_.skipped_steps},
                 {"compute_seconds", now.compute_seconds},
                 {"data_seconds", now.data_seconds},
                 {"network_seconds", now.network_seconds},
                 {"bytes_sent", totals_.bytes_sent}});
  if (now.tokens_per_second > 0) record["tokens_per_second"] = now.tokens_per_second;
  log(done, "train", record);
}

void MetricsLogger::log(int64_t step, std::string_view split, const Json& metrics) {
  Json record{{"epoch", plan_.sampler.epoch_of(step - 1)}, {"split", split}};
  record.update(metrics);
  record["seconds"] = seconds();
  if (log_ != nullptr) log_->write(step, split, record);
  if (communicator_->consensus() != nullptr)
    backlog_.push_back({step, std::string(split), to_json_text(record)});
}

Json MetricsLogger::handover() const {
  RunState state{totals_, detector_.state()};
  state.totals.seconds = seconds();
  Json all{{"state", serialize(state)}, {"backlog", Json::array()}};
  for (const auto& [step, split, json] : backlog_) all["backlog"].push_back({step, split, json});
  if (due_) all["due"] = {due_->steps_done, due_->learning_rate, due_->gradient_norm};
  return all;
}

void MetricsLogger::adopt(const Json& handover) {
  const RunState state = parse_run_state(handover.at("state"));
  totals_ = state.totals;
  earlier_seconds_ = totals_.seconds;
  started_ = Clock::now();
  detector_.set_state(state.divergence);
  backlog_.clear();
  for (const Json& line : handover.at("backlog"))
    backlog_.push_back({line.at(0), line.at(1), line.at(2)});
  if (const auto due = handover.find("due"); due != handover.end())
    due_ = {due->at(0), due->at(1), due->at(2)};
  speed_.skip_pause();
}

int64_t MetricsLogger::written_until(int64_t steps_done) const {
  return backlog_.empty() ? steps_done : backlog_.front().step - 1;
}

void MetricsLogger::regroup(const Rank& rank) {
  if (rank.log != std::exchange(log_, rank.log)) {
    for (const auto& [step, split, json] : backlog_) log_->write(step, split, Json::parse(json));
  }
  communicator_ = &rank.communicator;
  has_writer_ = rank.has_writer;
  times_ = {};
  hosts_ = all_gather(*communicator_, communicator_->host_name());
}

double MetricsLogger::seconds() const { return earlier_seconds_ + seconds_since(started_); }

void MetricsLogger::record_times() const {
  if (log_ == nullptr || times_.so_far().empty()) return;
  std::vector<RankTime> ranks;
  for (const StepTimer::Entry& time : times_.so_far())
    ranks.push_back(
        {hosts_[ranks.size()], time.compute_seconds, time.data_seconds, time.network_seconds});
  write_times(log_->folder(), ranks);
}

Json MetricsLogger::summary(int64_t steps) const {
  Json record{{"steps", steps},
              {"samples", plan_.sampler.samples_before(steps)},
              {"seconds", seconds()},
              {"skipped_steps", totals_.skipped_steps},
              {"samples_per_second", speed_.samples_per_second(totals_)},
              {"bytes_sent", totals_.bytes_sent}};
  if (const double tokens = speed_.tokens_per_second(totals_); tokens > 0)
    record["tokens_per_second"] = tokens;
  if (first_step_unix_time_) record["first_step_unix_time"] = *first_step_unix_time_;
  return record;
}

}  // namespace tutti
