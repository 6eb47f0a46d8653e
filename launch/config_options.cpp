#include "launch/config_options.h"

#include "launch/slurm.h"
#include "launch/supervisor/supervisor.h"
#include "launch/sweep/sweep_plan.h"
#include "train/job_options.h"

namespace tutti {
namespace {

Option health_options() {
  using namespace option;  // Every line here is a declaration.
  return section(
             "health", "The channel on which ranks watch each other.",
             {duration("timeout", "The longest that a rank may be silent.")
                  .defaults_to("20s")
                  .at_least(1),
              integer("port", "Rank 0's, for a firewall that lets only some through. 0 takes any.")
                  .defaults_to(0)
                  .at_least(0)
                  .at_most(65535)})
      .operational();
}

}  // namespace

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
