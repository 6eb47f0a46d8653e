#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>
#include "autograd/model_source.h"
#include "dist/agreement.h"
#include "dist/sharding.h"
#include "io/data/split_records.h"
#include "io/onnx/import/model.h"
#include "io/run/run_folder.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"
#include "models/adapters/frozen_weights.h"
#include "train/eval/evaluator.h"
#include "train/job.h"
#include "train/loading/hf_base.h"
#include "train/loading/model_factory.h"
#include "train/logging/skipped_samples.h"
#include "train/probes/probes.h"
#include "train/state/data_guard.h"
#include "train/state/exporters.h"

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

bool names_model(const std::filesystem::path& file) {
  const Setting config = read_settings(config_options(), file, {});
  const Setting* model = config.find("model");
  return model != nullptr && model->keys() != std::vector<std::string>{"refit"};
}

/// What is evaluated, and on what.
struct Subject {
  std::optional<Pipeline> data;
  std::unique_ptr<Task> task;
  std::string version;  ///< Of the weights.
};

/// A config without transforms takes the model's. One with some must normalise as those do.
Setting with_transforms_of(const Preparation& trained, Setting data, bool refits) {
  const Setting given = data[data["eval_transforms"].is_null() ? "transforms" : "eval_transforms"];
  if (refits) return data;
  if (given.items().empty() && data["eval_transforms"].is_null()) {
    data.set("eval_transforms", recorded_transforms(trained));
  } else {
    RecordedPreparation{.preparation = trained, .file = given}.require_normalization(given);
  }
  return data;
}

Pipeline required_data(const Setting& config, const Preparation* preparation, Indexes& indexes,
                       bool refits, const std::vector<std::string>& known_classes = {}) {
  std::optional<Pipeline> data = evaluation_pipeline(
      preparation != nullptr ? with_transforms_of(*preparation, config["data"], refits)
                             : config["data"],
      preparation, &indexes, known_classes);
  if (!data) config["data"].reject("there is nothing to evaluate on; add 'eval'");
  return std::move(*data);
}

/// Any split but the run's own would set aside samples that were trained on.
void require_split_of_run(const Setting& data, const TrainedRun& trained, Indexes& indexes) {
  if (!data["eval"].is_null() || !sets_samples_aside(data)) return;
  const Checkpoint& checkpoint = trained.checkpoint;
  for (const char* key : {"eval_fraction", "split"}) {
    if (to_string(data[key]) == to_string(trained.config["data"][key])) continue;
    data[key].reject(
        "the run did not set these samples aside, so it may have trained on them; give its own "
        "fraction and split, or other samples as data.eval");
  }
  if (training_fingerprint(data, checkpoint.preparation, &indexes) !=
      checkpoint.settings.at(kTrainingContent)) {
    data["train"].reject(
        "it is not what the run was trained on, so data.eval_fraction would pick other samples "
        "than it set aside; restore it, or give samples that the run has not seen as data.eval");
  }
}

void require_split_of_file(const Setting& data, const Preparation& trained, Indexes& indexes) {
  if (!data["eval"].is_null() || !sets_samples_aside(data) || trained.splits.empty()) return;
  const SplitRecord given = record_of_split(data, training_fingerprint(data, trained, &indexes));
  const SplitRecord& known = trained.splits.back();
  if (given.content == known.content && given.choice == known.choice) return;
  data["train"].reject(
      "the model's training did not set these samples aside, so it may have trained on them; give "
      "its own data, fraction and split, or samples that it has not seen as data.eval");
}

Subject subject_of_run(const Setting& config, const TrainedRun& trained, bool refits,
                       Indexes& indexes) {
  require_split_of_run(config["data"], trained, indexes);
  const Fields& fields = trained.checkpoint.fields;
  Pipeline data = required_data(config, &trained.checkpoint.preparation, indexes, refits);
  const size_t inputs = input_types(fields).size();
  if (input_types(data.fields()).size() != inputs ||
      !std::equal(fields.begin(), fields.begin() + static_cast<int>(inputs), data.fields().begin(),
                  fit_alike)) {
    config["data"]["eval"].reject(
        fmt::format("its samples are ({}), but the model was trained on ({})",
                    to_string(data.fields()), to_string(fields)));
  }
  std::unique_ptr<Task> task = trained.make_task(config, data.fields());
  return {std::move(data), std::move(task), fmt::format("step {}", trained.step)};
}

Subject subject_of_file(const Setting& config, const std::filesystem::path& file,
                        Indexes& indexes) {
  auto metadata = onnx_import::read_model(file).metadata;
  // How a model from elsewhere had its data prepared is not known.
  std::optional<Preparation> preparation;
  if (metadata.contains(kPreparationKey))
    preparation = parse_preparation(metadata[kPreparationKey], file.string());
  if (preparation) require_split_of_file(config["data"], *preparation, indexes);
  const bool refits = config["model"]["refit"].flag();
  const bool follows_labels = !preparation && !refits;
  Pipeline data = required_data(config, preparation ? &*preparation : nullptr, indexes, refits,
                                follows_labels ? classes_beside(file) : std::vector<std::string>());
  std::unique_ptr<Task> task =
      make_task(config, data.fields(), preparation ? &*preparation : nullptr);
  require_one_rescaling(task->model(), data, config["data"]["transforms"]);
  std::string version = task->model().source().fingerprint();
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
  if (trained && !names_model(arguments.file))
    arguments.overrides.insert(arguments.overrides.begin(), "model.name=mlp");
  Setting config = read_config(invocation, arguments);
  const bool refits = config["model"]["refit"].flag();
  if (const Setting& choice = config["checkpoint"]["export"];
      trained && !choice.is("auto") &&
      (choice.origin().source != arguments.file.string() ||
       !choice.is(trained->config["checkpoint"]["export"].text()))) {
    together(communicator, [&] { trained.emplace(run, invocation.reporter, choice.is("best")); });
  }
  Setting model = is_file ? settings_for_onnx(run) : trained->config["model"];
  if (is_file) model.set("refit", refits);
  config.set("model", model);
  if (trained) config.set("task", trained->config["task"]);
  const Process process = prepare_process(invocation, config);

  Subject subject;
  Metrics metrics;
  with_shared_indexes(communicator, {}, [&](Indexes& indexes) {
    subject = is_file ? subject_of_file(config, run, indexes)
                      : subject_of_run(config, *trained, refits, indexes);
    const int64_t samples = config["train"]["batch_size"].integer();
    subject.task->check(*subject.data, samples);
    metrics = choose_metrics(config["eval"]["metrics"], *subject.task, samples);
    const Module& built = subject.task->model();
    built.move_to(process.backend);
    encode_weights(built, choose_weight_formats(built, config["model"]["frozen_type"]));
  });
  std::optional<DeviceLink> link;
  const bool shards = config["sync"]["shard_parameters"].flag() && communicator.size() > 1;
  if (shards || subject.task->gathers_batch())
    link.emplace(process.device.link(communicator, /*ranks_run_alike=*/false, invocation.reporter));
  if (shards) {
    shard_parameters(subject.task->model().parameters(),
                     std::make_shared<Sharding>(link->communicator()));
  }
  require_agreement(communicator,
                    {{"the model", subject.version},
                     {"the content of data.eval", subject.data->dataset().fingerprint()}});

  const Evaluation result =
      Evaluator(*subject.task, metrics, *subject.data, read_eval_config(config), communicator,
                link ? link->communicator() : communicator,
                std::make_shared<Arena>(process.backend))
          .run();
  if (communicator.rank() == 0) fmt::print("{}", to_json_text(result.record()));
  for (const Remark& remark : subject.data->dataset().remarks())
    invocation.reporter.warn("data.eval: " + to_string(remark));
  for (const std::string& fault : gather_skipped(communicator, {&*subject.data}))
    invocation.reporter.warn("skipped " + fault);
  if (!std::isfinite(result.loss))
    invocation.reporter.warn("the loss is not finite; a sample that gives NaN counts as a miss");
}

}  // namespace tutti
