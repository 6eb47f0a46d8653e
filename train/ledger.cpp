#include "train/ledger.h"

#include <utility>

namespace tutti {
namespace {

constexpr auto kCounters = std::to_array<std::pair<const char*, double Ledger::*>>({
    {"planned_steps", &Ledger::planned_steps},
    {"skipped_steps", &Ledger::skipped_steps},
    {"bytes_sent", &Ledger::bytes_sent},
    {"timed_samples", &Ledger::timed_samples},
    {"timed_seconds", &Ledger::timed_seconds},
    {"seconds", &Ledger::seconds},
});

std::string loss_counter(size_t objective, const char* part) {
  return "loss." + std::to_string(objective) + "." + part;
}

}  // namespace

Ledger Ledger::from_counters(const Counters& counters, size_t objectives) {
  const auto read = [&](const std::string& name) {
    return counters.contains(name) ? counters.at(name) : 0;
  };
  Ledger ledger;
  for (size_t i = 0; i < objectives; ++i)
    ledger.losses.push_back({read(loss_counter(i, "sum")), read(loss_counter(i, "weight"))});
  for (const auto& [name, member] : kCounters) ledger.*member = read(name);
  return ledger;
}

Counters Ledger::counters() const {
  Counters counters;
  for (size_t i = 0; i < losses.size(); ++i) {
    counters[loss_counter(i, "sum")] = losses[i].sum;
    counters[loss_counter(i, "weight")] = losses[i].weight;
  }
  for (const auto& [name, member] : kCounters) counters[name] = this->*member;
  return counters;
}

void Ledger::enter(const StepOutcome& outcome) {
  if (outcome.is_skipped) {
    ++skipped_steps;
    return;
  }
  for (size_t i = 0; i < losses.size(); ++i) losses[i] = losses[i] + outcome.losses[i];
}

void Speedometer::count_step(int64_t samples, Clock::time_point ended, Ledger& ledger) {
  const bool is_warm = warm_up_steps_ == kWarmUpSteps;
  if (!is_warm) ++warm_up_steps_;
  Ledger& account = is_warm ? ledger : warm_up_;
  account.timed_samples += static_cast<double>(samples);
  account.timed_seconds +=
      std::chrono::duration<double>(ended - std::exchange(last_, ended)).count();
}

double Speedometer::samples_per_second(const Ledger& ledger) const {
  const Ledger& account = ledger.timed_seconds > 0 ? ledger : warm_up_;
  return account.timed_samples / account.timed_seconds;
}

}  // namespace tutti
