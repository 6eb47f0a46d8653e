#include "dist/health/pulse.h"

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <utility>

namespace tutti {
namespace {

using Clock = std::chrono::steady_clock;

struct Shared {
  std::mutex mutex;
  Pulse pulse;
  Clock::duration time_spent{};
  std::atomic<bool> is_delay_excused = false;
};

Shared& shared() {
  static Shared state;
  return state;
}

template <typename Change>
void change(const Change& apply) {
  const Clock::time_point start = Clock::now();
  const std::scoped_lock lock(shared().mutex);
  apply(shared().pulse);
  ++shared().pulse.moves;
  shared().time_spent += Clock::now() - start;
}

}  // namespace

std::string_view name_of(Activity activity) {
  constexpr std::array kNames = {"starting",  "compiling",  "loading data",
                                 "computing", "evaluating", "saving"};
  const auto index = static_cast<size_t>(activity);
  return index < kNames.size() ? kNames[index] : "busy";
}

Pulse Pulse::now() {
  const std::scoped_lock lock(shared().mutex);
  return shared().pulse;
}

void Pulse::set_step(int64_t step) {
  change([step](Pulse& pulse) { pulse.step = step; });
}

bool Pulse::is_delay_excused() { return shared().is_delay_excused; }
void Pulse::excuse_delay(bool is_excused) { shared().is_delay_excused = is_excused; }

Doing::Doing(Activity activity) : outer_(activity) {
  change([this](Pulse& pulse) { std::swap(pulse.activity, outer_); });
}

Doing::~Doing() {
  if (std::uncaught_exceptions() == 0) change([this](Pulse& pulse) { pulse.activity = outer_; });
}

Awaiting::Awaiting(std::string_view what) {
  change([what](Pulse& pulse) { pulse.awaited = what; });
}

Awaiting::~Awaiting() {
  if (std::uncaught_exceptions() == 0) change([](Pulse& pulse) { pulse.awaited.clear(); });
}

double time_spent_on_pulse() {
  const std::scoped_lock lock(shared().mutex);
  return std::chrono::duration<double>(shared().time_spent).count();
}

}  // namespace tutti
