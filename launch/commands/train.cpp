#include <fmt/core.h>
#include <memory>

#include "dist/agreement.h"
#include "io/run/sweep_folder.h"
#include "launch/cluster/rank_monitor.h"
#include "launch/commands/commands.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"
#include "launch/process/environment.h"
#include "launch/process/signals.h"
#include "train/job.h"
#include "train/loading/model_factory.h"
#include "train/planning/lockstep.h"

namespace tutti {
namespace {

TrainResult open_and_train(const Invocation& invocation, const Setting& config, bool restarts,
                           RankMonitor& monitor) {
  const std::string text = to_yaml(without_secrets(config));
  Communicator& communicator = invocation.communicator;
  const Process process = prepare_process(invocation, config);
  const std::unique_ptr<Job> job = open_job(communicator, config, restarts);
  invocation.reporter.say(process.description);
  const DeviceLink link = process.device.link(
      communicator, ranks_run_alike(job->plan(), communicator.size()), invocation.reporter);
  monitor.set_environment(survey_environment(communicator, process.backend));
  RankContext rank{communicator, link.communicator(), process.backend, process.memory_bytes};
  if (restarts) rank.clear_folder = [&] { move_run_aside(config, invocation.reporter); };
  together(communicator, [&] {
    const std::filesystem::path folder = config["output"].path();
    rank.is_trial = folder.filename().string().starts_with(SweepFolder::name("")) &&
                    exists(SweepFolder(folder.parent_path()).record());
  });
  return train(*job, text, rank, invocation.reporter, monitor);
}

}  // namespace

std::unique_ptr<Job> open_job(Communicator& communicator, Setting config, bool restarts) {
  const std::filesystem::path run = restarts ? std::filesystem::path() : config["output"].path();
  if (const Setting* file = config["model"].find("onnx"); file != nullptr && !restarts) {
    std::error_code unreachable;
    if (!std::filesystem::exists(file->path(), unreachable)) use_kept_model(config, RunFolder(run));
  }
  std::unique_ptr<Job> job;
  with_shared_indexes(communicator, run, [&](Indexes& indexes) {
    job.reset();
    job = std::make_unique<Job>(config, &indexes);
  });
  return job;
}

ExitStatus train_command(const Invocation& invocation, const ConfigArguments& arguments) {
  return train_job(invocation, read_config(invocation, arguments), arguments.is_launched,
                   arguments.restarts);
}

TrainResult train_monitored(const Invocation& invocation, const Setting& config, bool is_launched,
                            bool restarts) {
  Communicator& communicator = invocation.communicator;
  RankMonitor monitor(invocation, config, is_launched);
  try {
    const TrainResult result = open_and_train(invocation, config, restarts, monitor);
    if (result.is_finished) return result;
    invocation.reporter.say(
        fmt::format("stopped by {}, with a checkpoint of step {}; run the same command{} to go on",
                    monitor.reason(), result.step, restarts ? " without --restart" : ""));
    return result;
  } catch (const std::exception& error) {
    const Failure failure{error.what(), static_cast<int>(exit_status_of(error))};
    const bool is_shared =
        dynamic_cast<const JobError*>(&error) != nullptr || communicator.size() == 1;
    if (!is_shared) monitor.health().fail(failure);
    monitor.record_failure(failure);
    throw;
  }
}

ExitStatus train_job(const Invocation& invocation, const Setting& config, bool is_launched,
                     bool restarts) {
  survive_failed_writes();
  let_second_interrupt_kill();
  return train_monitored(invocation, config, is_launched, restarts).is_finished
             ? ExitStatus::done
             : ExitStatus::stopped;
}

}  // namespace tutti
