#include "io/checkpoint/run_state.h"

#include <fmt/core.h>
#include "core/base/error.h"
#include "io/checkpoint/manifest.pb.h"

namespace tutti {
namespace {

void store(const RunTotals& totals, proto::RunState::Totals& message) {
  message.set_planned_steps(totals.planned_steps);
  message.set_skipped_steps(totals.skipped_steps);
  message.set_bytes_sent(totals.bytes_sent);
  message.set_timed_samples(totals.timed_samples);
  message.set_timed_seconds(totals.timed_seconds);
  message.set_seconds(totals.seconds);
  for (const auto& [sum, weight] : totals.losses) {
    auto& loss = *message.add_losses();
    loss.set_sum(sum);
    loss.set_weight(weight);
  }
}

RunTotals restored(const proto::RunState::Totals& message) {
  RunTotals totals{.planned_steps = message.planned_steps(),
                   .skipped_steps = message.skipped_steps(),
                   .bytes_sent = message.bytes_sent(),
                   .timed_samples = message.timed_samples(),
                   .timed_seconds = message.timed_seconds(),
                   .seconds = message.seconds()};
  for (const auto& loss : message.losses()) totals.losses.push_back({loss.sum(), loss.weight()});
  return totals;
}

void store(const DivergenceState& state, proto::RunState::Divergence& message) {
  if (state.first_loss) message.set_first_loss(*state.first_loss);
  message.set_smoothed_loss(state.smoothed_loss);
  message.set_least_loss(state.least_loss);
  message.set_healthy_step(state.healthy_step);
  message.set_skipped(state.skipped);
  message.set_skipped_in_a_row(state.skipped_in_a_row);
  message.set_exploded_in_a_row(state.exploded_in_a_row);
}

DivergenceState restored(const proto::RunState::Divergence& message) {
  return {
      .first_loss = message.has_first_loss() ? std::optional(message.first_loss()) : std::nullopt,
      .smoothed_loss = message.smoothed_loss(),
      .least_loss = message.least_loss(),
      .healthy_step = message.healthy_step(),
      .skipped = message.skipped(),
      .skipped_in_a_row = message.skipped_in_a_row(),
      .exploded_in_a_row = message.exploded_in_a_row()};
}

void store(const EarlyStoppingState::Patience& patience, proto::RunState::Patience& message) {
  message.set_score(patience.score);
  message.set_waits(patience.waits);
}

void store(const EarlyStoppingState& state, proto::RunState::EarlyStopping& message) {
  message.set_metric(state.metric);
  message.set_eval_set(state.eval_set);
  message.set_plateaus(state.plateaus);
  store(state.stopping, *message.mutable_stopping());
  store(state.plateau, *message.mutable_plateau());
  if (state.best_step) message.set_best_step(*state.best_step);
  for (const auto& [name, value] : state.best_metrics) {
    auto& metric = *message.add_best_metrics();
    metric.set_name(name);
    metric.set_value(value);
  }
}

EarlyStoppingState restored(const proto::RunState::EarlyStopping& message) {
  EarlyStoppingState state{.metric = message.metric(),
                           .eval_set = message.eval_set(),
                           .stopping = {message.stopping().score(), message.stopping().waits()},
                           .plateau = {message.plateau().score(), message.plateau().waits()},
                           .plateaus = message.plateaus()};
  if (message.has_best_step()) state.best_step = message.best_step();
  for (const auto& metric : message.best_metrics())
    state.best_metrics[metric.name()] = metric.value();
  return state;
}

}  // namespace

std::string serialize(const RunState& state) {
  proto::RunState message;
  store(state.totals, *message.mutable_totals());
  store(state.divergence, *message.mutable_divergence());
  store(state.early_stopping, *message.mutable_early_stopping());
  return message.SerializeAsString();
}

RunState parse_run_state(const std::string& bytes) {
  proto::RunState message;
  if (!message.ParseFromString(bytes)) throw Error("the state of a run cannot be parsed");
  return {restored(message.totals()), restored(message.divergence()),
          restored(message.early_stopping())};
}

RunState run_state_of_format_1(const std::map<std::string, double>& counters) {
  const auto real = [&](const std::string& name) {
    return counters.contains(name) ? counters.at(name) : 0;
  };
  const auto count = [&](const std::string& name) { return static_cast<int64_t>(real(name)); };
  RunState state{.totals = {.planned_steps = count("planned_steps"),
                            .skipped_steps = count("skipped_steps"),
                            .bytes_sent = count("bytes_sent"),
                            .timed_samples = count("timed_samples"),
                            .timed_seconds = real("timed_seconds"),
                            .seconds = real("seconds")},
                 .divergence = {.skipped_in_a_row = count("skipped_in_a_row")},
                 .early_stopping = {.plateaus = count("plateaus")}};
  for (int i = 0; counters.contains(fmt::format("loss.{}.sum", i)); ++i)
    state.totals.losses.push_back(
        {real(fmt::format("loss.{}.sum", i)), real(fmt::format("loss.{}.weight", i))});

  // The rest are "monitor.METRIC.test", "monitor.METRIC.best.KEY" and so on.
  constexpr std::string_view kStart = "monitor.";
  constexpr std::string_view kEnd = ".stopping.waits";
  EarlyStoppingState& stopping = state.early_stopping;
  for (const auto& [name, value] : counters) {
    if (name.starts_with(kStart) && name.ends_with(kEnd))
      stopping.metric = name.substr(kStart.size(), name.size() - kStart.size() - kEnd.size());
  }
  if (stopping.metric.empty()) return state;
  const std::string prefix = fmt::format("{}{}.", kStart, stopping.metric);
  stopping.eval_set = static_cast<uint32_t>(count(prefix + "test"));
  stopping.stopping = {real(prefix + "stopping.score"), count(prefix + "stopping.waits")};
  stopping.plateau = {real(prefix + "plateau.score"), count(prefix + "plateau.waits")};
  const std::string best = prefix + "best.";
  for (const auto& [name, value] : counters) {
    if (name.starts_with(best)) stopping.best_metrics[name.substr(best.size())] = value;
  }
  if (stopping.best_metrics.erase("step") > 0) stopping.best_step = count(best + "step");
  return state;
}

}  // namespace tutti
