#include "launch/commands/selftest_checks.h"

#include <fmt/format.h>

#include <cstdio>

#include "autograd/cases/op_cases.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "launch/commands/commands.h"

namespace tutti {
namespace {

/// Prints a line for each check, with the faults of all ranks below it.
class Scoreboard {
 public:
  explicit Scoreboard(Communicator& communicator) : communicator_(communicator) {}

  void enter(std::string_view check, const Faults& faults, std::string_view remark = {}) {
    std::string own;
    for (const std::string& fault : faults) {
      own += fmt::format("  rank {} ({}): {}\n", communicator_.rank(), communicator_.host_name(),
                         fault);
    }
    const std::string all = fmt::to_string(fmt::join(all_gather(communicator_, own), ""));
    ++checks_;
    if (!all.empty()) ++failures_;
    if (communicator_.rank() > 0) return;
    fmt::print("{:<8}{}{}\n{}", all.empty() ? "ok" : "FAILED", check, remark, all);
    std::fflush(stdout);
  }

  void conclude() const {
    if (failures_ == 0) return;
    throw JobError(fmt::format("{} of {} checks failed", failures_, checks_), ExitStatus::failed);
  }

 private:
  Communicator& communicator_;
  int checks_ = 0;
  int failures_ = 0;
};

}  // namespace

void selftest_command(const Invocation& invocation, const std::string& device) {
  Communicator& hosts = invocation.communicator;
  Setting config = brief_training("mlp", hosts.size());
  Setting wanted(device);
  wanted.set_name("--device");
  config.set("device", wanted);
  const Process process = prepare_process(invocation, config);
  invocation.reporter.say(process.description);
  Backend& backend = process.backend;

  Scoreboard scores(hosts);
  for (const DType dtype : {DType::float64, DType::float32, DType::float16, DType::bfloat16}) {
    scores.enter(
        fmt::format("{} op cases in {}, forward and backward", op_cases().size(), name_of(dtype)),
        check_op_cases(backend, dtype));
  }
  scores.enter("attention in bfloat16, with each kind of mask", check_attention(backend));

  const DeviceLink link = process.device.link(hosts, /*ranks_run_alike=*/true, invocation.reporter);
  Communicator& devices = link.communicator();
  for (const Collective each :
       {Collective::broadcast, Collective::all_reduce, Collective::all_to_all,
        Collective::all_gather, Collective::reduce_scatter}) {
    if (hosts.size() == 1) break;
    const Faults faults = check_collective(each, devices, backend);
    scores.enter(name_of(each), faults,
                 fmt::format(": {:.2f} GB/s for each rank",
                             measure_collective(each, devices, backend) / 1e9));
  }
  for (const char* model : {"mlp", "cnn"}) {
    scores.enter(fmt::format("training steps of {}, at changing learning rates", model),
                 check_training(brief_training(model, hosts.size()), hosts, devices, backend));
  }
  scores.conclude();
}

}  // namespace tutti
