#include "train/ledger.h"

#include <utility>

namespace tutti {
namespace {

constexpr auto kCounters = std::to_array<std::pair<const char*, double Ledger::*>>({
    {"planned_steps", &Ledger::planned_steps},
    {"loss_sum", &Ledger::loss_sum},
    {"loss_weight", &Ledger::loss_weight},
    {"skipped_steps", &Ledger::skipped_steps},
    {"skipped_in_a_row", &Ledger::skipped_in_a_row},
    {"bytes_sent", &Ledger::bytes_sent},
    {"timed_samples", &Ledger::timed_samples},
    {"timed_seconds", &Ledger::timed_seconds},
});

}  // namespace

Ledger Ledger::from_counters(const std::map<std::string, double>& counters) {
  Ledger ledger;
  for (const auto& [name, member] : kCounters) {
    if (counters.contains(name)) ledger.*member = counters.at(name);
  }
  return ledger;
}

std::map<std::string, double> Ledger::counters() const {
  std::map<std::string, double> counters;
  for (const auto& [name, member] : kCounters) counters[name] = this->*member;
  return counters;
}

void Ledger::enter(const StepOutcome& outcome) {
  if (outcome.is_skipped) {
    ++skipped_steps;
    return;
  }
  loss_sum += outcome.loss_sum;
  loss_weight += outcome.loss_weight;
}

void Speedometer::count_step(int64_t samples, Ledger& ledger) {
  const Clock::time_point now = Clock::now();
  const bool is_warm = warm_up_steps_ == kWarmUpSteps;
  if (!is_warm) ++warm_up_steps_;
  Ledger& account = is_warm ? ledger : warm_up_;
  account.timed_samples += static_cast<double>(samples);
  account.timed_seconds += std::chrono::duration<double>(now - std::exchange(last_, now)).count();
}

double Speedometer::samples_per_second(const Ledger& ledger) const {
  const Ledger& account = ledger.timed_seconds > 0 ? ledger : warm_up_;
  return account.timed_samples / account.timed_seconds;
}

}  // namespace tutti
