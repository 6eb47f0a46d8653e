// `launch` and `submit`: the commands that start a job's ranks, and are not ranks themselves.

#include <fmt/core.h>

#include "launch/cluster/group_supervisor.h"
#include "launch/cluster/slurm.h"
#include "launch/cluster/supervisor.h"
#include "launch/commands/commands.h"
#include "launch/config/config_options.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"
#include "launch/process/signals.h"
#include "train/job.h"
#include "train/planning/setup.h"

namespace tutti {
namespace {

/// The launcher writes into the folder before any rank starts, so it checks the job itself.
std::optional<std::filesystem::path> clear_folder_for_launch(const Invocation& invocation,
                                                             const Setting& config) {
  if (RunFolder(config["output"].path()).own_entries().empty()) return std::nullopt;
  const std::unique_ptr<Job> job = open_job(invocation.communicator, config, /*restarts=*/true);
  load_pretrained(*job->task, /*is_sharded=*/false, invocation.communicator, invocation.reporter);
  return move_run_aside(config, invocation.reporter);
}

ExitStatus start_ranks(const Setting& config, const Hosts& hosts, const LaunchOptions& options,
                       Reporter& reporter) {
  if (!options.is_in_allocation) return supervise(config, hosts, options.ranks, reporter);
  Placements placements;
  for (const Host& host : hosts) placements.push_back({&host, host.slots.value()});
  return supervise_groups(config, placements, allocated_starter(config), reporter);
}

}  // namespace

ExitStatus launch_command(const Invocation& invocation, const ConfigArguments& arguments,
                          const LaunchOptions& options) {
  // The ranks still have to save when the terminal, or a pipe after this command, has gone.
  survive_failed_writes();
  stop_on_hangup();
  const Setting config = read_config(invocation, arguments);
  const Hosts hosts =
      options.is_in_allocation ? allocated_hosts(config) : read_hosts(options.host_file);
  const std::optional<std::filesystem::path> aside =
      arguments.restarts ? clear_folder_for_launch(invocation, config) : std::nullopt;
  // Only the hosts and the ranks can tell some faults, such as a lack of memory.
  const RunFolder run(config["output"].path());
  const auto undo_restart = [&] {
    if (aside && run.move_back(*aside))
      invocation.reporter.say(fmt::format("the old run is back in {}", run.path().string()));
  };
  try {
    const ExitStatus status = start_ranks(config, hosts, options, invocation.reporter);
    if (status == ExitStatus::bad_input || status == ExitStatus::stopped) undo_restart();
    return status;
  } catch (const Error&) {
    // The logs of ranks that have failed are worth keeping.
    if (aside && !exists(run.logs())) undo_restart();
    throw;
  }
}

void probe_command() {
  const Setting config =
      resolve(config_options(), parse_yaml(read_file("/dev/stdin", kMaxYamlBytes + 1), {}));
  fmt::print("{}", answer_probe(config));
}

void submit_command(const Invocation& invocation, const ConfigArguments& arguments,
                    bool is_dry_run) {
  const Setting config = read_config(invocation, arguments);
  if (config["launch"]["elastic"].flag()) mesh_factory();
  const std::string script = sbatch_script(config, own_program(), std::filesystem::current_path());
  if (is_dry_run) return fmt::print("{}", script);

  const RunFolder folder(config["output"].path());
  submit_script(config, script, [&] {
    write_file_atomically(folder.slurm_config(), to_yaml(config), access_for(config));
  });
  invocation.reporter.say(fmt::format("its log will be {}", folder.slurm_log().string()));
}

}  // namespace tutti
