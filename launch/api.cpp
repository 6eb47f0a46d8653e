#include "launch/api.h"

#include "launch/commands/commands.h"
#include "launch/process/console.h"
#include "train/loading/model_factory.h"
#include "train/loading/pretrained.h"
#include "train/trainer.h"

namespace tutti {

JobResult run_job(Communicator& ranks, const std::filesystem::path& config,
                  const std::vector<std::string>& overrides) {
  Console console;
  Reporter silence;
  const Invocation invocation{ranks, ranks.rank() == 0 ? console : silence};
  const Setting resolved = read_config(invocation, {config, overrides});
  const TrainResult result = train_monitored(invocation, resolved, /*is_launched=*/false);
  return {resolved["output"].path(), result.step, result.is_finished};
}

SavedModel read_checkpoint(const std::filesystem::path& path) {
  Console console;
  TrainedRun run(path, console);
  SavedModel saved{run.step, std::move(run.checkpoint.config)};
  for (const auto& [name, tensor] : run.checkpoint.model(run.group))
    saved.tensors[name] = tensor.load();
  return saved;
}

std::unique_ptr<Module> import_onnx(const std::filesystem::path& file,
                                    const std::vector<std::string>& overrides) {
  const Setting settings = onnx_settings_with(file, overrides);
  std::unique_ptr<Module> model = ready_to_fine_tune(models().create(settings, {}), settings, {});
  model->initialize(0);
  require_trainable(*model, settings);
  Reporter silence;
  load_weights(*model, settings, silence);
  return model;
}

}  // namespace tutti
