#include "train/job.h"

#include <fmt/core.h>

#include <algorithm>

#include "autograd/model_source.h"
#include "dist/collectives.h"
#include "io/checkpoint/checkpoint.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/length_grouping.h"
#include "io/files/checksum.h"
#include "io/onnx/import/model.h"
#include "train/job_options.h"
#include "train/loading/model_factory.h"
#include "train/loading/pretrained.h"
#include "train/planning/plan_report.h"
#include "train/probes/probes.h"
#include "train/state/data_guard.h"
#include "train/state/exporters.h"
#include "train/tasks/coupling.h"
#include "train/tasks/label_meaning.h"
#include "train/tasks/text_limits.h"

namespace tutti {
namespace {

bool groups_by_length(const Setting& choice, const Pipeline& data, int64_t batch_size) {
  constexpr double kMostDesignEffect = 2;
  if (!choice.is("auto")) return choice.flag();
  return std::ranges::any_of(data.fields(), &Field::is_padded) &&
         design_effect_of_lengths(data.dataset(), batch_size) <= kMostDesignEffect;
}

Sampler make_sampler(const Setting& config, const Pipeline& data, const Task& task) {
  const int64_t samples = data.size();
  const Setting& train = config["train"];
  const int64_t batch_size = train["batch_size"].integer();
  if (train["drop_last"].flag() && samples < batch_size) {
    train["drop_last"].reject(
        fmt::format("it would drop all {} samples, which are fewer than a batch of {}; "
                    "lower train.batch_size",
                    samples, batch_size));
  }
  if (const int64_t largest = std::min(batch_size, samples);
      !train["accumulate"].is("auto") && train["accumulate"].integer() > largest) {
    train["accumulate"].reject(
        fmt::format("it is {}, but a batch has only {} samples; lower train.accumulate",
                    train["accumulate"].integer(), largest));
  }
  const bool in_streams = !task.memory_types().empty();
  if (in_streams && (!data.dataset().is_stream() || samples < batch_size)) {
    config["task"].reject(
        fmt::format("to carry state, the data must be one long sequence, as the formats text and "
                    "tokens are, with at least a batch of {} samples",
                    batch_size));
  }
  return Sampler(
      {.samples = samples,
       .batch_size = batch_size,
       .seed = static_cast<uint64_t>(config["seed"].integer()),
       .shuffle = config["data"]["shuffle"].flag(),
       .drop_last = in_streams || train["drop_last"].flag(),
       .in_streams = in_streams,
       .groups_by_length = groups_by_length(config["data"]["group_by_length"], data, batch_size)},
      data.padded_lengths());
}

/// A run that resumes keeps its indexes, and the rules that its data was read by.
Indexes indexes_to_start_from(const std::filesystem::path& run) {
  const RunFolder folder(run);
  const bool resumes = !run.empty() && newest_checkpoint_step(folder.checkpoints());
  std::error_code unreadable;
  Indexes indexes(Indexes::Duty::make, resumes && exists(folder.data_index(), unreadable)
                                           ? map_file(folder.data_index()).view()
                                           : "");
  if (indexes.preparation_version()) return indexes;
  const std::optional<Checkpoint> newest =
      resumes ? newest_valid_checkpoint(folder.checkpoints(), INT64_MAX, trust_files).checkpoint
              : std::nullopt;
  indexes.set_preparation_version(newest ? newest->preparation.version : kPreparationVersion);
  return indexes;
}

/// Calls `work`, and adds what to do if an imported model does not fit because it takes NHWC.
auto advising_on_channels(const Setting& config, const Pipeline& data, const auto& work) {
  try {
    return work();
  } catch (const InputError& misfit) {
    const Setting* file = config["model"].find("onnx");
    const Shape& image = data.fields().front().type.shape;
    if (file == nullptr || !data.source().is_pixels || data.fields().front().is_pixels) throw;
    const std::vector<onnx_import::Port> inputs =
        onnx_import::read_model(file->path()).graph.inputs;
    const auto admits = [&](const Shape& shape) {
      onnx_import::Port port = inputs.front();
      if (port.shape && !port.shape->empty()) port.shape->front() = "";
      return port.admits(shape);
    };
    if (inputs.empty() || image.size() != 3 || admits({1, image[0], image[1], image[2]}) ||
        !admits({1, image[1], image[2], image[0]}))
      throw;
    throw InputError(
        fmt::format("{}; it takes the channels last, so end data.transforms with channels_last",
                    misfit.what()));
  }
}

}  // namespace

void with_shared_indexes(Communicator& communicator, const std::filesystem::path& run,
                         const std::function<void(Indexes&)>& open) {
  const bool is_first = communicator.rank() == 0;
  Indexes first(Indexes::Duty::await);
  together(communicator, [&] {
    if (is_first) first = indexes_to_start_from(run);
  });
  first.set_preparation_version(
      std::stoi(broadcast(communicator, std::to_string(first.preparation_version().value_or(0)))));
  std::string made;
  bool is_waiting = false;
  together(communicator, [&] {
    Indexes indexes = std::move(first);
    try {
      open(indexes);
    } catch (const Indexes::Awaited&) {
      is_waiting = true;
    }
    if (is_first && communicator.size() > 1) made = indexes.serialize();
  });
  made = broadcast(communicator, made);
  together(communicator, [&] {
    if (!is_waiting) return;
    Indexes indexes(Indexes::Duty::await, std::exchange(made, {}));
    try {
      open(indexes);
    } catch (const Indexes::Awaited&) {
      throw InputError("every rank needs the same data, but this one's is of another format");
    }
  });
}

Job::Job(const Setting& resolved, Indexes* known, Purpose purpose)
    : Job(resolved, open_data_for_model(resolved, known), purpose) {
  if (known != nullptr) indexes = *known;
}

Job::Job(const Setting& resolved, JobData data, Purpose purpose)
    : config(resolved),
      preparation(std::move(data.preparation)),
      training(std::move(data.training)),
      evaluation(std::move(data.evaluation)),
      task(advising_on_channels(
          config, training, [&] { return make_task(config, training.fields(), &preparation); })),
      sampler(make_sampler(config, training, *task)),
      step(read_step_config(config, sampler)),
      memory(read_memory_budget(config)),
      groups(config["optimizer"], config["optimizer"]["layer_decay"].is_null()
                                      ? task->model().parameters()
                                      : task->parameters_by_use()),
      schedule(schedules().create(config["schedule"], {config["optimizer"]["lr"].real(), step.steps,
                                                       sampler.steps_per_epoch()})),
      sync(config["sync"], !config["optimizer"]["name"].is("sgd")) {
  require_trainable(task->model(), config["model"]);
  task->teacher();  // So that it is checked with the model.
  if (task->gathers_batch() && !sync.allows_local_loss) {
    memory.may_accumulate = false;
    if (step.micro_batches > 1)
      config["train"]["accumulate"].reject(
          "a contrastive loss needs the whole batch at once; use more ranks or train.recompute, or "
          "set sync.local_loss to have fewer negatives");
  }
  if (purpose == Purpose::train) task->model().source().require_weights();
  advising_on_channels(config, training, [&] { task->check(training, sampler.batch_size(0)); });
  require_one_rescaling(task->model(), training, config["data"]["transforms"]);
  if (const Module* teacher = task->teacher())
    require_one_rescaling(*teacher, training, config["task"]["teacher"]);
  preparation.output_forms = task->output_forms();
  if (preparation.version > 1) settle_labels();
  if (evaluation) task->check(*evaluation, sampler.batch_size(0));
  constexpr int64_t kMostProbed = int64_t{1} << 30;
  is_probed_ = purpose == Purpose::train ||
               Packing::end_to_end(task->model().parameters()).length <= kMostProbed;
  collect_warnings(is_probed_ ? task->probe(training) : std::vector<std::string>());
  choose_export_format();
  metrics = choose_metrics(config["eval"]["metrics"], *task, sampler.batch_size(0));
  early_stopping = read_early_stopping_config(config, *task, metrics, *schedule,
                                              evaluation ? &*evaluation : nullptr);
  profiled_steps = read_profiled_steps(config, step.steps);
}

void Job::choose_export_format() {
  const auto obstacle_to = [&](const char* format) {
    export_format = format;
    return exporters().create(format)->obstacle(*task, preparation);
  };
  if (config["model"]["name"].is("hf")) {
    if (!obstacle_to("peft")) return;
    const std::optional<std::string> obstacle = obstacle_to("hf");
    if (!obstacle) return;
    warnings.push_back(
        "a folder for transformers would not predict as this model does, so the run will write "
        "model.onnx instead: " +
        *obstacle);
  }
  if (const std::optional<std::string> obstacle = obstacle_to("onnx")) {
    export_format = "safetensors";
    warnings.push_back(
        "ONNX cannot express the model, so the run will write only its weights, as "
        "model.safetensors: " +
        *obstacle);
  }
}

void Job::collect_warnings(std::vector<std::string> of_model) {
  warnings = std::move(of_model);
  for (const auto& [key, remarks] : data_remarks()) {
    for (const Remark& remark : remarks)
      warnings.push_back(fmt::format("{}: {}", key, to_string(remark)));
  }
  if (!step.has_settled_average(step.steps)) {
    warnings.push_back(
        fmt::format("train.ema averages over about {:.0f} steps, but the run has {}, so its result "
                    "stays near the first weights; lower train.ema",
                    1 / (1 - step.ema_decay.value_or(0)), step.steps));
  }
  std::ranges::copy(task->model().source().warnings(), std::back_inserter(warnings));
}

std::map<std::string, Remarks> Job::data_remarks() const {
  std::map<std::string, Remarks> remarks{{"data.train", training.dataset().remarks()}};
  if (!config["data"]["eval"].is_null() && evaluation)
    remarks["data.eval"] = evaluation->dataset().remarks();
  std::erase_if(remarks, [](const auto& set) { return set.second.empty(); });
  return remarks;
}

std::vector<int> Job::group_labels(const std::vector<int>& hosts) const {
  if (sync.has_local_steps() && sampler.batch_size(0) < std::ssize(hosts)) {
    config["sync"]["mode"].reject(
        fmt::format("a batch of {} leaves some of the {} ranks nothing to train their replica on; "
                    "raise train.batch_size, or use mode 'full'",
                    sampler.batch_size(0), hosts.size()));
  }
  return sync.group_labels(hosts);
}

void Job::settle_labels() {
  // A regressor's are the targets of its first samples, which are not to be passed on.
  task->dry_run(0, sampler.batch_size(0), [this](const Assessment& batch) {
    if (!batch.classification) preparation.some_labels.clear();
  });
  const Dataset& dataset = training.dataset();
  for (const TargetRange& range : task->target_ranges()) {
    const size_t field = input_types(dataset.fields()).size() + range.target;
    require_meaningful_labels(dataset, field, range, task->teacher() != nullptr);
    if (spells_no_as_minus_one(dataset, field, range)) preparation.class_spellings[0] = "-1";
  }
}

void Job::require_separable(const StepPlan& chosen, const std::vector<int>& labels) const {
  // Replicas that step on their own have batches of their own in any case.
  const bool joins_slices =
      chosen.config.micro_batches > 1 ||
      (sync.has_local_steps() ? std::ranges::count(labels, labels[0]) : std::ssize(labels)) > 1;
  if (joins_slices && is_probed_ && !training.source().is_packed && !sync.allows_local_loss &&
      !task->gathers_batch()) {
    tutti::require_separable(*task, training, sampler,
                             chosen.micro_batch_size(static_cast<int>(labels.size())),
                             config["loss"]);
  }
}

void Job::require_batch_statistics(const TrainStep& built, int ranks) const {
  const auto has_one_a_sample = [&](const ObjectiveStep& objective) {
    return objective.batch_norm_values() == built.plan().micro_batch_size(ranks);
  };
  if (preparation.version == 1 || samples_of_batch_norm(built.plan(), ranks) > 1 ||
      std::ranges::none_of(built.objective_steps(), has_one_a_sample))
    return;
  config["train"]["batch_size"].reject(
      "a batch norm would see one value for each channel, and so give only its bias; raise it, use "
      "fewer ranks or micro-batches, or on several ranks set sync.batch_norm");
}

Facts Job::identity() const {
  Facts identity = defining_job_settings(config);
  identity[kTrainingContent] = training.dataset().fingerprint();
  if (!preparation.fitted.is_null()) {
    identity["what was fitted to data.train"] =
        fmt::format("{:016x}", checksum(to_json(preparation.fitted)));
  }
  if (const ModelSource& source = task->model().source(); source.is_file())
    identity[kImportedContent] = source.fingerprint();
  if (const std::string base = task->model().source().base_fingerprint(); !base.empty())
    identity[kBaseContent] = base;
  if (const Module* teacher = task->teacher())
    identity["the content of task.teacher"] = teacher->source().fingerprint();
  return identity;
}

Facts Job::shared_facts() const {
  Facts facts = identity();
  facts["steps"] = std::to_string(step.steps);
  for (const char* section : {"task", "eval", "checkpoint", "log", "profile"})
    facts[section] = to_string(config[section]);
  for (const std::string key : {"accumulate", "recompute", "memory", "max_skipped_steps"})
    facts["train." + key] = config["train"][key].text();
  facts["data.on_error"] = config["data"]["on_error"].text();
  for (const std::string key : {"group", "shard_optimizer", "shard_parameters", "overlap"})
    facts["sync." + key] = config["sync"][key].text();
  if (evaluation) {
    facts["the content of data.eval"] = evaluation->dataset().fingerprint();
    facts["data.eval_transforms"] = to_string(config["data"]["eval_transforms"]);
  }
  for (const Variable& variable : task->model().state())
    facts["variable " + variable.name()] = to_string(variable.type());
  return facts;
}

}  // namespace tutti
