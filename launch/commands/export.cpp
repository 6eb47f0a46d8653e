#include "train/export.h"

#include <fmt/core.h>

#include "launch/commands/commands.h"
#include "train/agreement.h"

namespace tutti {

void export_command(const Invocation& invocation, const std::filesystem::path& run,
                    const std::filesystem::path& output) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    const std::filesystem::path folder = std::filesystem::absolute(output).parent_path();
    if (!std::filesystem::is_directory(folder) || std::filesystem::is_directory(output)) {
      throw InputError(
          fmt::format("cannot write {}: name a file in a folder that exists", output.string()));
    }
    const TrainedRun trained(run, invocation.reporter);
    export_model(*trained.make_task(trained.config, trained.checkpoint.fields), trained.config,
                 trained.checkpoint.preparation, trained.step, output);
    invocation.reporter.say(
        fmt::format("wrote the model of step {} to {}", trained.step, output.string()));
  });
}

}  // namespace tutti
