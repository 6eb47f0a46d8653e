#include "train/job_config.h"

#include <fmt/format.h>
#include <ranges>
#include "core/base/bytes.h"
#include "io/data/data_section.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

std::optional<int64_t> integer_if_set(const Setting& setting) {
  return setting.is_null() ? std::nullopt : std::optional(setting.integer());
}

std::optional<double> real_if_set(const Setting& setting) {
  return setting.is_null() ? std::nullopt : std::optional(setting.real());
}

int micro_batches(const Setting& train) {
  return train["accumulate"].is("auto") ? 1 : static_cast<int>(train["accumulate"].integer());
}

int recompute_segments(const Setting& recompute) {
  if (recompute.is("auto")) return 1;
  if (recompute.is("true") || recompute.is("false"))
    return recompute.flag() ? CompileOptions::kLeanest : 1;
  return static_cast<int>(recompute.integer());
}

Goal goal_of(const Setting& monitor, const Task& task, const Metrics& metrics) {
  std::map<std::string, Goal> goals{{"loss", Goal::low}};
  for (const Objective& objective : task.objectives()) goals[objective.loss_key()] = Goal::low;
  for (const auto& metric : metrics) goals[metric->key()] = metric->goal();
  if (!goals.contains(monitor.text())) {
    monitor.reject(
        fmt::format("evaluation gives {}, but no '{}'; choose one, or add it to eval.metrics",
                    fmt::join(std::views::keys(goals), ", "), monitor.text()));
  }
  return goals[monitor.text()];
}

/// Those that the monitored metric's key does not show, such as the positive class.
std::string settings_of_monitor(const Setting& eval, const Metrics& metrics) {
  const std::vector<Setting>& listed = eval["metrics"].items();
  for (size_t i = 0; i < listed.size(); ++i) {
    if (eval["monitor"].is(metrics.at(i)->key()) &&
        metrics[i]->evidence() != Metric::Evidence::none)
      return to_string(listed[i]);
  }
  return "";
}

uint32_t hash_of_eval_set(const Setting& config, const Pipeline& data, const Metrics& metrics) {
  const Setting& limit = config["eval"]["max_samples"];
  const Setting& own = config["data"]["eval_transforms"];
  return static_cast<uint32_t>(
      checksum(fmt::format("{} {} {}{}", data.dataset().fingerprint(),
                           limit.is_null() ? data.size() : std::min(limit.integer(), data.size()),
                           to_string(own.is_null() ? config["data"]["transforms"] : own),
                           settings_of_monitor(config["eval"], metrics))));
}

}  // namespace

StepConfig read_step_config(const Setting& config, const Sampler& sampler) {
  const Setting& train = config["train"];
  const Setting& precision = train["precision"];
  if (precision.is("fp16") && train["detect_nan"].flag())
    train["detect_nan"].reject(
        "fp16 makes NaNs whenever it tries too high a loss scale; use bf16 or fp32");
  StepConfig step{.seed = config["seed"].integer(),
                  .steps = train["steps"].is_null()
                               ? train["epochs"].integer() * sampler.steps_per_epoch()
                               : train["steps"].integer(),
                  .micro_batches = micro_batches(train),
                  .loader_workers = loader_workers(config["data"]),
                  .recompute_segments = recompute_segments(train["recompute"]),
                  .clip_norm = real_if_set(train["clip_norm"]),
                  .ema_decay = real_if_set(train["ema"]),
                  .max_skipped_steps = train["max_skipped_steps"].integer(),
                  .detects_nan = train["detect_nan"].flag(),
                  .autotunes = train["autotune"].flag()};
  if (step.autotunes && train["deterministic"].flag())
    train["autotune"].reject(
        "its choices depend on timings, so it cannot go with train.deterministic");
  if (precision.is("bf16")) step.half_type = DType::bfloat16;
  if (precision.is("fp16")) step.half_type = DType::float16;
  step.may_round = precision.is("mixed");
  return step;
}

MemoryBudget read_memory_budget(const Setting& config) {
  const Setting& train = config["train"];
  MemoryBudget budget{.may_accumulate = train["accumulate"].is("auto"),
                      .may_recompute = train["recompute"].is("auto")};
  if (train["memory"].is("auto")) return budget;
  const std::optional<int64_t> bytes = parse_bytes(train["memory"].text());
  if (!bytes)
    train["memory"].reject("it must be auto, or an amount with its unit, such as 40GiB or 500MB");
  budget.bytes = *bytes;
  budget.is_given = true;
  return budget;
}

EvalConfig read_eval_config(const Setting& config) {
  const Setting& every = config["eval"]["every"];
  return {.seed = config["seed"].integer(),
          .batch_size = config["train"]["batch_size"].integer(),
          .micro_batches = micro_batches(config["train"]),
          .loader_workers = loader_workers(config["data"]),
          .max_samples = integer_if_set(config["eval"]["max_samples"]),
          .every = every.is("epoch") ? std::nullopt : std::optional(every.integer())};
}

EarlyStoppingConfig read_early_stopping_config(const Setting& config, const Task& task,
                                               const Metrics& metrics, const Schedule& schedule,
                                               const Pipeline* evaluation) {
  const Setting& eval = config["eval"];
  if (evaluation == nullptr) {
    constexpr const char* kRemedy =
        "it needs evaluations to go by; set data.eval, data.eval_fraction or data.split";
    if (!eval["patience"].is_null()) eval["patience"].reject(kRemedy);
    if (schedule.plateau()) config["schedule"].reject(kRemedy);
    if (config["checkpoint"]["export"].is("best")) config["checkpoint"]["export"].reject(kRemedy);
  }
  const bool goes_by_it = !eval["patience"].is_null() || schedule.plateau() ||
                          config["checkpoint"]["export"].is("best");
  if (goes_by_it && evaluation != nullptr && task.has_opposed_objectives() &&
      eval["monitor"].is("loss") && evaluation->version() > 1) {
    eval["monitor"].reject(
        "a GAN's losses oppose each other, and the least of their sum marks no best model; train "
        "for a fixed length, or name here the one to go by");
  }
  return {.metric = eval["monitor"].text(),
          .goal = goal_of(eval["monitor"], task, metrics),
          .eval_set = evaluation != nullptr ? hash_of_eval_set(config, *evaluation, metrics) : 0,
          .patience = integer_if_set(eval["patience"]),
          .min_delta = eval["min_delta"].real(),
          .plateau = schedule.plateau()};
}

CheckpointConfig read_checkpoint_config(const Setting& config) {
  const Setting& section = config["checkpoint"];
  const Setting& every = section["every"];
  const Setting& choice = section["export"];
  return {.folder = config["output"].is_null() ? "" : config["output"].path(),
          .every_steps = every.is_duration() ? std::nullopt : std::optional(every.integer()),
          .every_seconds = every.is_duration() ? std::optional(every.seconds()) : std::nullopt,
          .keep = section["keep"].integer(),
          .exports_best =
              choice.is("auto") ? !config["eval"]["patience"].is_null() : choice.is("best")};
}

LogConfig read_log_config(const Setting& config) {
  const Setting& log = config["log"];
  return {log["every"].integer(), log["tensorboard"].flag(), log["inputs"].flag()};
}

std::optional<ProfiledSteps> read_profiled_steps(const Setting& config, int64_t steps) {
  const Setting& setting = config["profile"]["steps"];
  if (setting.is_null()) return std::nullopt;
  const std::vector<int64_t> range = setting.integers();
  if (range[0] > range[1]) setting.reject("the first step comes after the last");
  if (range[0] > steps) setting.reject(fmt::format("the run has only {} steps", steps));
  return ProfiledSteps{range[0], range[1]};
}

}  // namespace tutti
