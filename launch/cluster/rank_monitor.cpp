#include "launch/cluster/rank_monitor.h"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>

#include "dist/agreement.h"
#include "dist/interfaces.h"
#include "launch/cluster/attempt.h"
#include "launch/config/upgrade.h"
#include "launch/process/console.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

constexpr auto kStopped = static_cast<int>(ExitStatus::stopped);

/// A launcher that has gone is no reason to lose the run.
void tell_launcher(std::string_view text) {
  const std::string line = fmt::format("{}\n", text);
  std::ignore = write(STDOUT_FILENO, line.data(), line.size());
}

}  // namespace

RankMonitor::RankMonitor(const Invocation& invocation, const Setting& config, bool is_launched,
                         bool is_group)
    : is_launched_(is_launched),
      is_group_(is_group),
      communicator_(invocation.communicator),
      folder_(config["output"].path()),
      time_limit_(config["train"]["time_limit"]),
      health_(communicator_, health_plan(invocation, config)) {
  if (is_launched) {
    tell_launcher(fmt::format("rank {} of {} on {}, process {}", communicator_.rank(),
                              communicator_.size(), communicator_.host_name(), getpid()));
  }
  watching_ = std::jthread([this](const std::stop_token& stop) { watch_until(stop); });
}

Health::Plan RankMonitor::health_plan(const Invocation& invocation, const Setting& config) {
  const Setting& interface = config["launch"]["interface"];
  together(invocation.communicator, [&] {
    if (!interface.is_null()) find_interface(interface.text());
  });
  return {.timeout_seconds = config["health"]["timeout"].seconds(),
          .interface = interface.is_null() ? "" : interface.text(),
          .port = static_cast<uint16_t>(config["health"]["port"].integer()),
          .warn = [](const std::string& line) { Console().warn(line); },
          .announce =
              [this](const Failure& failure) {
                if (is_launched_ && has_folder_ && !failure.host.empty())
                  tell_launcher(fmt::format("{}{}", kBlamePrefix, failure.host));
                if (failure.is_news) show_error(failure.message);
                record_failure(failure);
              }};
}

void RankMonitor::watch_until(const std::stop_token& stop) {
  const bool beats = is_launched_ && !is_group_ && communicator_.rank() == 0;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  for (Clock::time_point next_beat; !stop.stop_requested() && (is_starting_ || beats);) {
    if (beats && Clock::now() >= next_beat) {
      tell_launcher(kHeartbeat);
      next_beat = Clock::now() + 400ms;
    }
    stop_start_up_if_asked();
    alarm.wait_for(lock, stop, is_starting_ ? 20ms : 500ms, [] { return false; });
  }
}

// Start-up can take hours on large data, and has nothing to save. So the job ends wherever it is.
void RankMonitor::stop_start_up_if_asked() {
  const std::scoped_lock lock(start_up_);
  if (!is_starting_) return;
  const bool is_requested =
      communicator_.rank() == 0 && !is_group_ && !has_old_request_ && folder_.has_stop_request();
  if (stop_signals() == 0 && !is_requested) return;
  const Failure stop{"stopped before the first step; run the same command to go on", kStopped};
  if (communicator_.size() > 1) return health_.fail(stop);
  Console().say(stop.message);
  std::_Exit(kStopped);
}

void RankMonitor::end_start_up() {
  const std::scoped_lock lock(start_up_);
  is_starting_ = false;
}

void RankMonitor::begin(const RunFolder& folder, int64_t step) {
  end_start_up();
  folder_ = folder;
  if (has_old_request_) std::filesystem::remove(folder_.stop_request());
  if (const Contact* contact = health_.contact())
    write_file_atomically(folder_.contact(), contact->text(), Access::owner);
  write_environment(folder_, step, environment_);
  RunStatus{"running", step}.write(folder_);
  has_folder_ = true;
}

bool RankMonitor::wants_stop() {
  if (is_starting_) end_start_up();
  if (stop_signals() > 0) reason_ = "a signal";
  if (!has_folder_ || !reason_.empty()) return !reason_.empty();
  const Clock::time_point now = Clock::now();
  if (!time_limit_.is_null() && seconds_since(started_) >= time_limit_.seconds())
    reason_ = "train.time_limit";
  if (now >= next_look_) {
    next_look_ = now + 500ms;
    if (folder_.has_stop_request()) reason_ = "'tutti stop'";
  }
  return !reason_.empty();
}

Setting RankMonitor::reread(const std::string& config_text) const {
  return read_stored_config(config_text, {folder_.checkpoints().string()});
}

void RankMonitor::end(int64_t step, bool is_finished) {
  record({is_finished ? "finished" : "stopped", step, is_finished ? "" : reason()});
}

void RankMonitor::record_failure(const Failure& failure) {
  if (failure.status == kStopped) return record({"stopped", Heartbeat::now().step, "a signal"});
  record({"failed", Heartbeat::now().step, failure.message, failure.host});
}

void RankMonitor::record(const RunStatus& status) {
  if (!has_folder_.exchange(false) || !folder_.is_held()) return;
  status.write(folder_);
  std::error_code ignored;
  std::filesystem::remove(folder_.contact(), ignored);
}

}  // namespace tutti
