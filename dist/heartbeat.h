#pragma once

// What this process's training thread is doing, for the health channel's thread to tell the others.

#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

/// The numbers are sent between ranks.
enum class Activity : uint8_t { starting, compiling, loading, computing, evaluating, saving };

/// "loading data"
std::string_view name_of(Activity activity);

struct Heartbeat {
  int64_t step = 0;  ///< The current step, from 1, or the last.
  Activity activity = Activity::starting;
  std::string awaited;  ///< What it waits for other ranks in, if anything: "bucket 2".
  uint64_t moves = 0;   ///< Grows with every change.

  /// Whether it is busy with something that may rightly take longer than any collective.
  bool excuses_delay() const;

  static Heartbeat now();
  static void set_step(int64_t step);

  /// Whether another rank's heartbeat `excuses_delay`.
  static bool is_delay_excused();
  static void excuse_delay(bool is_excused);
};

/// Sets the activity while it lives.
class ActivityScope {
 public:
  explicit ActivityScope(Activity activity);
  ~ActivityScope();
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;

 private:
  Activity outer_;
};

/// Marks a wait for other ranks. One that ends in an exception stays marked, for the diagnosis.
class Awaiting {
 public:
  explicit Awaiting(std::string_view what);
  ~Awaiting();
  Awaiting(const Awaiting&) = delete;
  Awaiting& operator=(const Awaiting&) = delete;
};

/// How long the training thread has spent on all of the above, in seconds.
double time_spent_on_heartbeats();

}  // namespace tutti
