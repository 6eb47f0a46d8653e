#include <fmt/core.h>

#include "io/run_folder.h"
#include "launch/commands/commands.h"
#include "train/agreement.h"
#include "train/evaluator.h"
#include "train/export.h"
#include "train/imported.h"
#include "train/job.h"
#include "train/skipped_samples.h"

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
  const bool is_checkpoint = has_manifest(run);
  arguments.file = RunFolder(is_checkpoint ? run / "../.." : run).config();
  return arguments;
}

/// What is evaluated, and on what.
struct Subject {
  std::optional<Pipeline> data;
  std::unique_ptr<Task> task;
  std::string version;  ///< Of the weights.
};

Pipeline required_data(const Setting& config, const Preparation* preparation, Indexes& indexes) {
  std::optional<Pipeline> data = evaluation_pipeline(config["data"], preparation, &indexes);
  if (!data) config["data"].reject("there is nothing to evaluate on; add 'eval'");
  return std::move(*data);
}

Subject subject_of_run(const Setting& config, const TrainedRun& trained, Indexes& indexes) {
  const Fields& fields = trained.checkpoint.fields;
  Pipeline data = required_data(config, &trained.checkpoint.preparation, indexes);
  if (input_types(data.fields()) != input_types(fields)) {
    config["data"]["eval"].reject(
        fmt::format("its samples are ({}), but the model was trained on ({})",
                    to_string(data.fields()), to_string(fields)));
  }
  std::unique_ptr<Task> task = trained.make_task(config, data.fields());
  return {std::move(data), std::move(task), fmt::format("step {}", trained.checkpoint.step)};
}

Subject subject_of_file(const Setting& config, const std::filesystem::path& file,
                        Indexes& indexes) {
  auto metadata = onnx_import::read_model(file).metadata;
  // How a model from elsewhere had its data prepared is not known.
  std::optional<Preparation> preparation;
  if (metadata.contains(kPreparationKey))
    preparation = parse_preparation(metadata[kPreparationKey], file.string());
  Pipeline data = required_data(config, preparation ? &*preparation : nullptr, indexes);
  std::unique_ptr<Task> task = make_task(config, data.fields());
  std::string version = as_imported(task->model())->fingerprint();
  return {std::move(data), std::move(task), std::move(version)};
}

}  // namespace

void eval_command(const Invocation& invocation, const std::filesystem::path& run,
                  ConfigArguments arguments) {
  Communicator& communicator = invocation.communicator;
  const bool is_file = has_extension(run, ".onnx") && !std::filesystem::is_directory(run);
  std::optional<TrainedRun> trained;
  if (!is_file) together(communicator, [&] { trained.emplace(run, invocation.reporter); });
  arguments = or_own_config(std::move(arguments),
                            is_file ? std::filesystem::absolute(run).parent_path() : run);
  // The config says what to evaluate on, and need not name a model: the file or the run does that.
  if (is_file) arguments.overrides.emplace_back("model.onnx=given");
  Setting config = read_config(invocation, arguments);
  config.set("model", is_file ? settings_for_onnx(run) : trained->config["model"]);
  if (trained) config.set("task", trained->config["task"]);
  const Process process = prepare_process(invocation, config);

  Subject subject;
  Metrics metrics;
  with_shared_indexes(communicator, {}, [&](Indexes& indexes) {
    subject =
        is_file ? subject_of_file(config, run, indexes) : subject_of_run(config, *trained, indexes);
    const int64_t samples = config["train"]["batch_size"].integer();
    subject.task->check(*subject.data, samples);
    metrics = choose_metrics(config["eval"]["metrics"], *subject.task, samples);
    subject.task->model().move_to(process.backend);
  });
  require_agreement(communicator,
                    {{"the model", subject.version},
                     {"the content of data.eval", subject.data->dataset().fingerprint()}});

  const Evaluation result = Evaluator(*subject.task, metrics, *subject.data, config, communicator,
                                      std::make_shared<Arena>(process.backend))
                                .run();
  if (communicator.rank() == 0) fmt::print("{}\n", result.record().json());
  for (const std::string& fault : gather_skipped(communicator, {&*subject.data}))
    invocation.reporter.warn("skipped " + fault);
}

}  // namespace tutti
