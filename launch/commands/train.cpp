#include <csignal>

#include "launch/commands/commands.h"
#include "launch/yaml.h"
#include "train/agreement.h"
#include "train/imported.h"
#include "train/lockstep.h"
#include "train/trainer.h"

namespace tutti {

void train_command(const Invocation& invocation, const ConfigArguments& arguments) {
  // A closed log pipe or a limit on file sizes is to fail one write, not to kill the rank unheard.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  Setting config = read_config(invocation, arguments);
  const std::string text = to_yaml(config);
  if (const Setting* file = config["model"].find("onnx")) {
    std::error_code unreachable;
    if (!std::filesystem::exists(file->path(), unreachable))
      use_kept_model(config, RunFolder(config["output"].path()));
  }
  std::optional<Job> job;
  const Process process = prepare_process(invocation, config);
  together(invocation.communicator, [&] { job.emplace(config); });
  invocation.reporter.say(process.description);
  const DeviceLink link = process.device.link(invocation.communicator,
                                              ranks_run_alike(*job, invocation.communicator.size()),
                                              invocation.reporter);
  train(*job, text, invocation.communicator, link.communicator(), process.backend,
        invocation.reporter);
}

}  // namespace tutti
