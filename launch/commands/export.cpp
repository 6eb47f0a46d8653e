#include "train/export.h"

#include <fmt/core.h>

#include "launch/commands/commands.h"
#include "models/networks.h"
#include "train/agreement.h"
#include "train/replicas.h"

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
    const std::unique_ptr<Module> model =
        networks().create(trained.config["model"], trained.input_types());
    model->initialize(0);
    load_group(trained.checkpoint, "model", model->state());
    export_model(*model, trained.input_types(), trained.config, trained.checkpoint.step, output);
    invocation.reporter.say(
        fmt::format("wrote the model of step {} to {}", trained.checkpoint.step, output.string()));
  });
}

}  // namespace tutti
