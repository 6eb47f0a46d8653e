#include "train/export.h"

#include <fmt/core.h>

#include "io/file.h"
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
    for (const char* other : {".pt", ".pth", ".bin", ".ckpt", ".npz", ".h5", ".keras", ".gguf"}) {
      if (!has_extension(output, other)) continue;
      throw InputError(
          fmt::format("tutti does not write the format {}; end the name in .onnx for "
                      "the model, or in .safetensors for its weights",
                      other));
    }
    const TrainedRun trained(run, invocation.reporter);
    const auto task = trained.make_task(trained.config, trained.checkpoint.fields);
    if (has_extension(output, ".safetensors")) {
      export_weights(task->model(), output);
    } else {
      export_model(*task, trained.config, trained.checkpoint.preparation, trained.step, output);
    }
    invocation.reporter.say(
        fmt::format("wrote the model of step {} to {}", trained.step, output.string()));
  });
}

}  // namespace tutti
