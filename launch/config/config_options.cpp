#include "launch/config/config_options.h"

#include "core/options/structure.h"
#include "train/job_options.h"

namespace tutti {
namespace {

Option health_options() {
  using namespace option;  // Every line here is a declaration.
  return section("health", "Failure detection: the heartbeats by which ranks watch each other.",
                 {duration("timeout", "The longest that a rank may be silent.")
                      .defaults_to("20s")
                      .at_least(1),
                  integer("port",
                          "Rank 0's port, or an elastic job's launcher's, for a firewall that lets "
                          "only some through. 0 takes any.")
                      .defaults_to(0)
                      .at_least(0)
                      .at_most(65535)})
      .operational();
}

Option sweep_options() {
  using namespace option;  // Every line here is a declaration.
  return section(
             "sweep", "What `tutti sweep` tries.",
             {named("grid",
                    "Keys such as `optimizer.lr`, each with a list of values. Every combination is "
                    "tried.",
                    anything())
                  .defaults_to(Setting::map()),
              named("random",
                    "Keys whose values are drawn: from a list, or from `{uniform: [A, B]}`, "
                    "`{log_uniform: [A, B]}` or `{integer: [A, B]}`.",
                    anything())
                  .defaults_to(Setting::map()),
              integer("trials", "How many draws from `random`. Each is tried with all of `grid`.")
                  .defaults_to(10)
                  .at_least(1)
                  .at_most(kMostTrials),
              integer("seed", "The random seed of the draws.").defaults_to(0).at_least(0),
              text("metric", "What ranks the trials: of the evaluation, or else of training.")
                  .defaults_to("loss"),
              choice("goal", "Which end of the metric is best. `auto` knows that of each metric.",
                     {"auto", "min", "max", "minimize", "maximize"})
                  .defaults_to("auto"),
              integer("max_parallel",
                      "The most trials that run at once. By default one, and under Slurm all.")
                  .defaults_to(nullptr)
                  .at_least(1)
                  .at_most(kMostTrials)})
      .operational();
}

}  // namespace

Option launch_options() {
  using namespace option;  // Every line here is a declaration.
  return section(
             "launch", "How `tutti launch` starts and restarts the job.",
             {flag("elastic",
                   "Starts each replica group (`sync.group`) as a job of its own, so that the "
                   "others train on when one is lost, and more can join.")
                  .defaults_to(false),
              flag("balance", "In an elastic job, gives faster groups larger shares of the batch.")
                  .defaults_to(false),
              flag("allow_public",
                   "Lets groups join from outside the private address ranges, unencrypted.")
                  .defaults_to(false),
              integer("min_ranks", "The fewest ranks that it may go on with.")
                  .defaults_to(1)
                  .at_least(1),
              either("max_restarts", "How many failures it survives. A Slurm job follows this too.",
                     {word("unlimited"), integer().at_least(0)})
                  .defaults_to(20),
              duration("backoff",
                       "The wait after two failures without a new checkpoint. It doubles with each "
                       "more, up to 5m.")
                  .defaults_to("1s"),
              integer("host_failures", "A host that is blamed so often is left out.")
                  .defaults_to(3)
                  .at_least(1),
              duration("start_timeout", "The longest that mpirun may take to start the ranks.")
                  .defaults_to("2m")
                  .above(0),
              text("interface",
                   "The network between hosts: a name such as `ib0`, or a subnet such as "
                   "`10.1.0.0/16`.")
                  .defaults_to(nullptr),
              flag("bind", "Binds each rank to its part of its host's cores.").defaults_to(true),
              list("remote_shell", "The command that reaches another host.", text())
                  .at_least(1)
                  .defaults_to(Setting::list({"ssh", "-o", "BatchMode=yes"})),
              list("mpirun_options", "Further arguments for mpirun.", text())
                  .defaults_to(Setting::list())})
      .operational();
}

Option slurm_options() {
  using namespace option;  // Every line here is a declaration.
  const auto count = [](std::string name, std::string help) {
    return integer(std::move(name), std::move(help)).at_least(1).at_most(1 << 20);
  };
  return section(
             "slurm", "What `tutti submit` asks for.",
             {count("nodes", "How many.").defaults_to(1),
              count("gpus_per_node", "How many.").at_least(0).defaults_to(0),
              count("tasks_per_node", "Ranks on each node. By default, one for each GPU, or one.")
                  .defaults_to(nullptr),
              count("cpus_per_task",
                    "By default the job takes whole nodes, and its ranks share their cores.")
                  .defaults_to(nullptr),
              text("mem", "Memory for each node, such as `64G`.").defaults_to(nullptr),
              text("time", "The time limit of one allocation: a duration, or any of Slurm's forms.")
                  .defaults_to(nullptr),
              duration("save_before",
                       "How long before the limit it saves. By default 3m, or a quarter of `time` "
                       "if that is less.")
                  .defaults_to(nullptr)
                  .at_least(1)
                  .at_most(65535),
              text("partition", "The partition to submit to.").defaults_to(nullptr),
              text("account", "The account to charge.").defaults_to(nullptr),
              list("options", "Further options of sbatch, such as `--qos=long`.", text())
                  .defaults_to(Setting::list()),
              list("setup", "Shell commands that run first, such as `module load openmpi`.", text())
                  .defaults_to(Setting::list()),
              choice("launcher",
                     "What starts the ranks. `auto` is srun where it has this MPI's plug-in, and "
                     "else mpirun.",
                     {"auto", "srun", "mpirun"})
                  .defaults_to("auto")})
      .operational();
}

const Option& config_options() {
  static const Option declaration = [] {
    Option all = job_options();
    all.children.insert(all.children.end(),
                        {health_options(), launch_options(), slurm_options(), sweep_options()});
    return all;
  }();
  return declaration;
}

}  // namespace tutti
