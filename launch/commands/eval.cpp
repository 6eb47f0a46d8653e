#include <fmt/core.h>

#include "io/run_folder.h"
#include "launch/commands/commands.h"
#include "train/agreement.h"
#include "train/evaluator.h"

namespace tutti {
namespace {

/// Without a config file, the first override stands in its place on the command line.
ConfigArguments or_own_config(ConfigArguments arguments, const std::filesystem::path& run) {
  const std::string first = arguments.file.string();
  if (first.find('=') != std::string::npos && !std::filesystem::exists(first)) {
    arguments.overrides.insert(arguments.overrides.begin(), first);
  } else if (!first.empty()) {
    return arguments;
  }
  const bool is_checkpoint = !std::filesystem::exists(RunFolder(run).config());
  arguments.file = RunFolder(is_checkpoint ? run / "../.." : run).config();
  return arguments;
}

}  // namespace

void eval_command(const Invocation& invocation, const std::filesystem::path& run,
                  ConfigArguments arguments) {
  Communicator& communicator = invocation.communicator;
  std::optional<TrainedRun> trained;
  together(communicator, [&] { trained.emplace(run, invocation.reporter); });
  Setting config = read_config(invocation, or_own_config(std::move(arguments), run));
  // The config says what to evaluate on. Only the run knows what it trained.
  config.set("model", trained->config["model"]);
  config.set("task", trained->config["task"]);
  const Process process = prepare_process(invocation, config);

  std::optional<Pipeline> data;
  std::unique_ptr<Task> task;
  Metrics metrics;
  together(communicator, [&] {
    const Fields& fields = trained->checkpoint.fields;
    data = evaluation_pipeline(config["data"], class_names(fields));
    if (!data) config["data"].reject("there is nothing to evaluate on; add 'eval'");
    if (input_types(data->fields()) != input_types(fields)) {
      config["data"]["eval"].reject(
          fmt::format("its samples are ({}), but the model was trained on ({})",
                      to_string(data->fields()), to_string(fields)));
    }
    const int64_t samples = config["train"]["batch_size"].integer();
    task = trained->make_task(config, data->fields());
    task->check(*data, samples);
    metrics = choose_metrics(config["eval"]["metrics"], *task, samples);
    task->model().move_to(process.backend);
  });
  require_agreement(communicator,
                    {{"the checkpoint's step", std::to_string(trained->checkpoint.step)},
                     {"the content of data.eval", data->dataset().fingerprint()}});

  const Evaluation result = Evaluator(*task, metrics, *data, config, communicator,
                                      std::make_shared<Arena>(process.backend))
                                .run();
  if (communicator.rank() == 0) fmt::print("{}\n", result.record().json());
}

}  // namespace tutti
