#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>

#include "dist/health/health.h"
#include "dist/interfaces.h"
#include "launch/commands/commands.h"
#include "launch/config_options.h"
#include "launch/console.h"
#include "launch/environment.h"
#include "launch/run_status.h"
#include "launch/signals.h"
#include "launch/supervisor/attempt.h"
#include "launch/yaml.h"
#include "train/agreement.h"
#include "train/imported.h"
#include "train/lockstep.h"
#include "train/stopwatch.h"
#include "train/trainer.h"

namespace tutti {
namespace {

void tell_launcher(const std::string& line) {
  std::ignore = std::puts(line.c_str());
  std::ignore = std::fflush(stdout);
}

/// A rank's ties to the world outside its job: the health channel, requests to stop, and on rank 0
/// the files through which other commands reach it.
class Watch final : public Oversight {
 public:
  Watch(const Invocation& invocation, const Setting& config, bool is_launched)
      : is_launched_(is_launched),
        folder_(config["output"].path()),
        time_limit_(config["train"]["time_limit"]),
        health_(invocation.communicator, health_plan(invocation, config)) {}

  void begin(int64_t step) override {
    if (has_old_request_) std::filesystem::remove(folder_.stop_request());
    if (const Contact* contact = health_.contact())
      write_file_atomically(folder_.contact(), contact->text(), Access::owner);
    write_environment(folder_, step, environment_);
    RunStatus{"running", step}.write(folder_);
    has_folder_ = true;
  }

  bool wants_stop() override {
    if (stop_signals() > 0) reason_ = "a signal";
    if (!has_folder_ || !reason_.empty()) return !reason_.empty();
    const Clock::time_point now = Clock::now();
    if (!time_limit_.is_null() && seconds_since(started_) >= time_limit_.seconds())
      reason_ = "train.time_limit";
    if (now >= next_look_) {
      next_look_ = now + std::chrono::milliseconds(500);
      if (folder_.has_stop_request()) reason_ = "'tutti stop'";
    }
    return !reason_.empty();
  }

  Setting reread(const std::string& config_text) const override {
    return resolve(config_options(), parse_yaml(config_text, {folder_.checkpoints().string()}));
  }

  void end(int64_t step, bool is_finished) override {
    record({is_finished ? "finished" : "stopped", step, is_finished ? "" : reason()});
  }

  std::string reason() const { return reason_.empty() ? "a signal to another rank" : reason_; }
  void record_failure(const Failure& failure) {
    record({"failed", Pulse::now().step, failure.message, failure.host});
  }
  void set_environment(Environment environment) { environment_ = std::move(environment); }
  Health& health() { return health_; }

 private:
  Health::Plan health_plan(const Invocation& invocation, const Setting& config) {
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

  void record(const RunStatus& status) {
    if (!has_folder_.exchange(false)) return;
    status.write(folder_);
    std::error_code ignored;
    std::filesystem::remove(folder_.contact(), ignored);
  }

  bool is_launched_;
  RunFolder folder_;
  /// One that comes while the job starts is meant for it. A launcher clears old ones itself.
  bool has_old_request_ = !is_launched_ && folder_.has_stop_request();
  const Setting& time_limit_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point next_look_;
  Environment environment_;
  std::string reason_;
  std::atomic<bool> has_folder_ = false;
  Health health_;  ///< Last, since its thread uses the rest.
};

Ending run_job(const Invocation& invocation, Setting config, Watch& watch) {
  const std::string text = to_yaml(config);
  if (const Setting* file = config["model"].find("onnx")) {
    std::error_code unreachable;
    if (!std::filesystem::exists(file->path(), unreachable))
      use_kept_model(config, RunFolder(config["output"].path()));
  }
  Communicator& communicator = invocation.communicator;
  std::optional<Job> job;
  const Process process = prepare_process(invocation, config);
  with_shared_indexes(communicator, config["output"].path(),
                      [&](Indexes& indexes) { job.emplace(config, &indexes); });
  invocation.reporter.say(process.description);
  const DeviceLink link = process.device.link(
      communicator, ranks_run_alike(*job, communicator.size()), invocation.reporter);
  watch.set_environment(survey_environment(communicator, process.backend));
  return train(*job, text, {communicator, link.communicator(), process.backend},
               invocation.reporter, watch);
}

}  // namespace

ExitStatus train_command(const Invocation& invocation, const ConfigArguments& arguments) {
  return train_job(invocation, read_config(invocation, arguments), arguments.is_launched);
}

ExitStatus train_job(const Invocation& invocation, const Setting& config, bool is_launched) {
  // A closed log pipe or a limit on file sizes is to fail one write, not to kill the rank unheard.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  let_second_interrupt_kill();
  Communicator& communicator = invocation.communicator;
  Watch watch(invocation, config, is_launched);
  if (is_launched) {
    tell_launcher(fmt::format("rank {} of {} on {}, process {}", communicator.rank(),
                              communicator.size(), communicator.host_name(), getpid()));
  }
  try {
    const Ending ending = run_job(invocation, config, watch);
    if (ending.is_finished) return ExitStatus::done;
    invocation.reporter.say(
        fmt::format("stopped by {}, with a checkpoint of step {}; run the same command to go on",
                    watch.reason(), ending.step));
    return ExitStatus::stopped;
  } catch (const std::exception& error) {
    const Failure failure{error.what(), static_cast<int>(exit_status_of(error))};
    const bool is_shared =
        dynamic_cast<const JobError*>(&error) != nullptr || communicator.size() == 1;
    if (!is_shared) watch.health().fail(failure);
    watch.record_failure(failure);
    throw;
  }
}

}  // namespace tutti
