// `launch` and `submit`: the commands that start a job's ranks, and are not ranks themselves.

#include <fmt/core.h>

#include <csignal>

#include "launch/commands/commands.h"
#include "launch/config_options.h"
#include "launch/signals.h"
#include "launch/slurm.h"
#include "launch/supervisor/supervisor.h"
#include "launch/yaml.h"

namespace tutti {

ExitStatus launch_command(const Invocation& invocation, const ConfigArguments& arguments,
                          const LaunchOptions& options) {
  // The ranks still have to save when the terminal, or a pipe after this command, has gone.
  std::signal(SIGPIPE, SIG_IGN);
  stop_on_hangup();
  Setting config = read_config(invocation, arguments);
  return supervise(std::move(config), read_hosts(options.host_file), options.ranks,
                   invocation.reporter);
}

void probe_command() {
  const Setting config =
      resolve(config_options(), parse_yaml(read_file("/dev/stdin", kMaxYamlBytes + 1), {}));
  fmt::print("{}", answer_probe(config));
}

void submit_command(const Invocation& invocation, const ConfigArguments& arguments,
                    bool is_dry_run) {
  const Setting config = read_config(invocation, arguments);
  const std::string script = sbatch_script(config, own_program(), std::filesystem::current_path());
  if (is_dry_run) return fmt::print("{}", script);

  constexpr double kPatienceSeconds = 600;
  const RunFolder folder(config["output"].path());
  // A job's working folder is its run's, and a waiting one has yet to read the config there.
  const std::string busy = ChildProcess({"squeue", "--me", "--noheader", "--format=<%Z>"})
                               .finish(kPatienceSeconds)
                               .output;
  if (busy.find("<" + std::filesystem::weakly_canonical(folder.path()).string() + ">") !=
      std::string::npos)
    config["output"].reject(
        "a job for this run folder is in the queue; cancel it, or choose another");
  {
    RunFolder claimed(folder.path());
    claimed.claim_for_launcher();
    write_file_atomically(folder.slurm_config(), to_yaml(config));
    write_file_atomically(folder.slurm_script(), script);
    for (const auto& stale : {folder.stop_request(), folder.slurm_failures()})
      std::filesystem::remove(stale);
  }
  const auto [status, output] =
      ChildProcess({"sbatch", folder.slurm_script().filename()}, {.folder = folder.path()})
          .finish(kPatienceSeconds);
  if (status != 0)
    throw Error(fmt::format("sbatch refused {}: {}", folder.slurm_script().string(), output));
  fmt::print("{}", output);
  invocation.reporter.say(fmt::format("its log will be {}", folder.slurm_log().string()));
}

}  // namespace tutti
