#pragma once

// A rank's connections to the world outside its job: the health channel, requests to stop, its
// launcher, and on rank 0 the files through which other commands reach it.

#include <atomic>
#include <mutex>
#include <thread>

#include "core/base/stopwatch.h"
#include "dist/health/health.h"
#include "io/run/run_history.h"
#include "launch/cluster/run_status.h"
#include "launch/process/invocation.h"
#include "train/trainer.h"

namespace tutti {

class RankMonitor final : public Callbacks {
 public:
  /// All ranks call this together. `is_launched` says whether `tutti launch` reads their output.
  /// A group of an elastic job leaves the run folder's requests to its launcher.
  RankMonitor(const Invocation& invocation, const Setting& config, bool is_launched,
              bool is_group = false);

  void begin(const RunFolder& folder, int64_t step) override;
  bool wants_stop() override;
  Setting reread(const std::string& config_text) const override;
  void end(int64_t step, bool is_finished) override;

  /// Why the job was stopped.
  std::string reason() const { return reason_.empty() ? "a signal to another rank" : reason_; }
  void record_failure(const Failure& failure);
  void set_environment(Environment environment) { environment_ = std::move(environment); }
  Health& health() { return health_; }

 private:
  Health::Plan health_plan(const Invocation& invocation, const Setting& config);
  void watch_until(const std::stop_token& stop);
  void stop_start_up_if_asked();
  void end_start_up();
  void record(const RunStatus& status);

  bool is_launched_;
  bool is_group_;
  Communicator& communicator_;
  RunFolder folder_;
  /// One that comes while the job starts is meant for it. A launcher clears old ones itself.
  bool has_old_request_ = !is_launched_ && folder_.has_stop_request();
  const Setting& time_limit_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point next_look_;
  Environment environment_;
  std::string reason_;
  std::atomic<bool> has_folder_ = false;
  std::mutex start_up_;
  std::atomic<bool> is_starting_ = true;
  // Last, since their threads use the rest.
  Health health_;
  std::jthread watching_;
};

}  // namespace tutti
