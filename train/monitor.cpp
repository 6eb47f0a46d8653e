#include "train/monitor.h"

#include <fmt/format.h>

#include <cmath>
#include <ranges>

namespace tutti {

bool exports_best(const Setting& config) {
  const Setting& choice = config["checkpoint"]["export"];
  return choice.is("auto") ? !config["eval"]["patience"].is_null() : choice.is("best");
}

Monitor::Monitor(const Setting& config, const Task& task, const Metrics& metrics,
                 const Schedule& schedule, std::optional<uint32_t> test)
    : key_(config["eval"]["monitor"].text()),
      test_(test.value_or(0)),
      least_gain_(config["eval"]["min_delta"].real()),
      plateau_rule_(schedule.plateau()) {
  const Setting& patience = config["eval"]["patience"];
  if (!patience.is_null()) patience_ = patience.integer();
  if (!test) {
    constexpr const char* kRemedy =
        "it needs evaluations to go by; set data.eval or data.eval_fraction";
    if (patience_) patience.reject(kRemedy);
    if (plateau_rule_) config["schedule"].reject(kRemedy);
    if (config["checkpoint"]["export"].is("best")) config["checkpoint"]["export"].reject(kRemedy);
  }

  std::map<std::string, Goal> goals{{"loss", Goal::low}};
  for (const Objective& objective : task.objectives()) goals[objective.loss_key()] = Goal::low;
  for (const auto& metric : metrics) goals[metric->key()] = metric->goal();
  if (!goals.contains(key_)) {
    config["eval"]["monitor"].reject(
        fmt::format("evaluation gives {}, but no '{}'; choose one, or add it to eval.metrics",
                    fmt::join(std::views::keys(goals), ", "), key_));
  }
  goal_ = goals[key_];
}

void Monitor::Streak::enter(double latest, double least_gain) {
  if (std::isfinite(latest) && (std::isinf(score) || latest > score + least_gain)) {
    *this = {latest, 0};
  } else {
    ++waits;
  }
}

bool Monitor::observe(int64_t step, const Evaluation& evaluation, bool is_periodic) {
  Counters values(evaluation.values.begin(), evaluation.values.end());
  values["loss"] = evaluation.loss;
  values["step"] = static_cast<double>(step);
  const double latest = score(values);

  if (is_periodic) stopping_.enter(latest, least_gain_);
  if (is_periodic && plateau_rule_) {
    plateau_.enter(latest, std::abs(plateau_.score) * plateau_rule_->threshold);
    if (plateau_.waits > static_cast<double>(plateau_rule_->patience)) {
      ++plateaus_;
      plateau_.waits = 0;
    }
  }
  const bool is_best = std::isfinite(latest) && (best_.empty() || latest > score(best_));
  if (is_best) best_ = std::move(values);
  return is_best;
}

std::string Monitor::verdict() const {
  return fmt::format("the {} has not got better in {} evaluation{}", key_, stopping_.waits,
                     stopping_.waits == 1 ? "" : "s");
}

std::optional<Record> Monitor::best() const {
  if (best_.empty()) return std::nullopt;
  Record record;
  record.set("step", best_step());
  for (const auto& [key, value] : best_) {
    if (key != "step") record.set(key, value);
  }
  return record;
}

int64_t Monitor::best_step(const Counters& counters) {
  for (const auto& [name, value] : counters) {
    if (name.starts_with("monitor.") && name.ends_with(".best.step"))
      return static_cast<int64_t>(value);
  }
  throw InputError("the checkpoint does not say of which step its best weights are");
}

Counters Monitor::counters() const {
  Counters counters{{"plateaus", plateaus_},
                    {prefix() + "test", test_},
                    {prefix() + "stopping.score", stopping_.score},
                    {prefix() + "stopping.waits", stopping_.waits},
                    {prefix() + "plateau.score", plateau_.score},
                    {prefix() + "plateau.waits", plateau_.waits}};
  for (const auto& [key, value] : best_) counters[prefix() + "best." + key] = value;
  return counters;
}

void Monitor::restore(const Counters& counters) {
  const auto read = [&](const std::string& name, double& value) {
    if (counters.contains(name)) value = counters.at(name);
  };
  read("plateaus", plateaus_);
  double earlier_test = test_;
  read(prefix() + "test", earlier_test);
  if (earlier_test != test_) return;
  read(prefix() + "stopping.score", stopping_.score);
  read(prefix() + "stopping.waits", stopping_.waits);
  read(prefix() + "plateau.score", plateau_.score);
  read(prefix() + "plateau.waits", plateau_.waits);
  const std::string best = prefix() + "best.";
  for (const auto& [name, value] : counters) {
    if (name.starts_with(best)) best_[name.substr(best.size())] = value;
  }
}

}  // namespace tutti
