#include <fmt/core.h>

#include <csignal>

#include "launch/commands/commands.h"
#include "launch/environment.h"
#include "launch/secrets.h"
#include "launch/signals.h"
#include "launch/watch.h"
#include "launch/yaml.h"
#include "train/agreement.h"
#include "train/imported.h"
#include "train/lockstep.h"

namespace tutti {
namespace {

Ending run_job(const Invocation& invocation, Setting config, Watch& watch) {
  const std::string text = to_yaml(without_secrets(config));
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
