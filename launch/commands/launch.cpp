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
void clear_folder_for_launch(const Invocation& invocation, const Setting& config) {
  if (RunFolder(config["output"].path()).own_entries().empty()) return;
  const std::unique_ptr<Job> job = open_job(invocation.communicator, config, /*restarts=*/true);
  load_pretrained(*job->task, /*is_sharded=*/false, invocation.communicator, invocation.reporter);
  move_run_aside(config, invocation.reporter);
}

}  // namespace

ExitStatus launch_command(const Invocation& invocation, const ConfigArguments& arguments,
                          const LaunchOptions& options) {
  // The ranks still have to save when the terminal, or a pipe after this command, has gone.
  survive_failed_writes();
  stop_on_hangup();
  Setting config = read_config(invocation, arguments);
  const Hosts hosts =
      options.is_in_allocation ? allocated_hosts(config) : read_hosts(options.host_file);
  if (arguments.restarts) clear_folder_for_launch(invocation, config);
  if (options.is_in_allocation) {
    Placements placements;
    for (const Host& host : hosts) placements.push_back({&host, host.slots.value()});
    return supervise_groups(config, placements, allocated_starter(config), invocation.reporter);
  }
  return supervise(std::move(config), hosts, options.ranks, invocation.reporter);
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
