#include "dist/heartbeat.h"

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
  Heartbeat heartbeat;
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
  apply(shared().heartbeat);
  ++shared().heartbeat.moves;
  shared().time_spent += Clock::now() - start;
}

}  // namespace

std::string_view name_of(Activity activity) {
  constexpr std::array kNames = {"starting",  "compiling",  "loading data",
                                 "computing", "evaluating", "saving"};
  const auto index = static_cast<size_t>(activity);
  return index < kNames.size() ? kNames[index] : "busy";
}

bool Heartbeat::excuses_delay() const {
  using enum Activity;
  return awaited.empty() && (activity == starting || activity == compiling || activity == saving);
}

Heartbeat Heartbeat::now() {
  const std::scoped_lock lock(shared().mutex);
  return shared().heartbeat;
}

void Heartbeat::set_step(int64_t step) {
  change([step](Heartbeat& heartbeat) { heartbeat.step = step; });
}

bool Heartbeat::is_delay_excused() { return shared().is_delay_excused; }
void Heartbeat::excuse_delay(bool is_excused) { shared().is_delay_excused = is_excused; }

ActivityScope::ActivityScope(Activity activity) : outer_(activity) {
  change([this](Heartbeat& heartbeat) { std::swap(heartbeat.activity, outer_); });
}

ActivityScope::~ActivityScope() {
  if (std::uncaught_exceptions() == 0)
    change([this](Heartbeat& heartbeat) { heartbeat.activity = outer_; });
}

Awaiting::Awaiting(std::string_view what) {
  change([what](Heartbeat& heartbeat) { heartbeat.awaited = what; });
}

Awaiting::~Awaiting() {
  if (std::uncaught_exceptions() == 0)
    change([](Heartbeat& heartbeat) { heartbeat.awaited.clear(); });
}

double time_spent_on_heartbeats() {
  const std::scoped_lock lock(shared().mutex);
  return std::chrono::duration<double>(shared().time_spent).count();
}

}  // namespace tutti
