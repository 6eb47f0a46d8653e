#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>
#include "core/runtime/describe.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/files/file.h"
#include "io/run/json.h"
#include "launch/commands/commands.h"
#include "launch/config/yaml.h"
#include "launch/process/console.h"
#include "train/job.h"
#include "train/planning/forecast.h"
#include "train/planning/gpu_roofline.h"
#include "train/planning/plan_report.h"
#include "train/planning/setup.h"

namespace tutti {
namespace {

void print_step(const StepEstimate& step, int ranks) {
  const MemoryEstimate& memory = step.memory;
  fmt::print("memory for each rank: {}\n", format_bytes(memory.total()));
  for (const auto& [name, bytes] : {std::pair("model", memory.model),
                                    {"optimizer", memory.optimizer},
                                    {"activations and gradients", memory.activations},
                                    {"anchors and residuals", memory.sync},
                                    {"batches and buffers", memory.buffers},
                                    {"process", memory.process}}) {
    if (bytes > 0) fmt::print("  {}: {}\n", name, format_bytes(bytes));
  }
  fmt::print(
      "each step, on rank 0 of {}\n  compute: {:.6g} GFLOP in {} kernels\n  traffic: {} sent ({} "
      "bytes)\n",
      ranks, static_cast<double>(step.flops) / 1e9, step.launches, format_bytes(step.bytes_sent),
      step.bytes_sent);
}

void print_roofline(const GpuRoofline& roofline, const StepEstimate& step, const StepPlan& plan,
                    const Cluster& cluster, const Backend& gpu) {
  constexpr size_t kMostShown = 12;
  fmt::print("estimate for {}: these are counts and a roofline, and nothing ran on a GPU\n",
             gpu.description());
  fmt::print("  step: {:.5g} ms, {:.0f} samples/s, MFU {:.0f}%\n", roofline.seconds * 1e3,
             static_cast<double>(plan.sampler.batch_size(0)) / roofline.seconds,
             roofline.mfu * 100);
  if (cluster.ranks > 1) {
    fmt::print("  waiting for a link of {:.4g} Gbit/s: {:.5g} ms\n",
               cluster.link.bytes_per_second * 8e-9, roofline.waiting_seconds * 1e3);
  }
  fmt::print("  generated kernels move {:.3g} GB\n  {:>8}{:>9}{:>10}  the heaviest kernels\n",
             static_cast<double>(step.generated_bytes) / 1e9, "ms", "GB", "launches");
  for (const auto& [total, launches] :
       std::span(roofline.kernels).first(std::min(kMostShown, roofline.kernels.size()))) {
    fmt::print("  {:>8.2f}{:>9.2f}{:>10}  {} {}\n", total.seconds * 1e3,
               static_cast<double>(total.bytes) / 1e9, launches, total.name, total.detail);
  }
}

Json record_of(const StepEstimate& step, const StepPlan& plan) {
  Variables parameters = plan.task.model().parameters();
  Json record{{"parameters", Packing::end_to_end(parameters).length}};
  std::erase_if(parameters, std::mem_fn(&Variable::is_frozen));
  record.update({{"trainable_parameters", Packing::end_to_end(parameters).length},
                 {"memory_bytes", step.memory.total()},
                 {"arena_bytes", step.memory.activations},
                 {"flops", step.flops},
                 {"launches", step.launches},
                 {"generated_bytes", step.generated_bytes},
                 {"step_seconds", step.seconds ? Json(*step.seconds) : Json()},
                 {"bytes_sent", step.bytes_sent},
                 {"accumulate", plan.config.micro_batches},
                 {"recompute", Json::parse(recompute_setting(plan.config.recompute_segments))}});
  return record;
}

/// The config's own setting, then the usual alternatives with its groups.
std::vector<std::pair<std::string, SyncPlan>> candidates(const Job& job) {
  std::vector<std::pair<std::string, SyncPlan>> plans{{"as configured", job.sync}};
  if (job.sync.shards_parameters && !job.sync.has_groups()) return plans;
  for (const char* text : {"{compression: none}", "{compression: fp16}", "{compression: topk}",
                           "{compression: powersgd}", "{mode: partial}",
                           "{mode: partial, delay: 4, compression: fp16}", "{mode: local}",
                           "{mode: diloco, parts: 4, delay: 4, compression: fp16}"}) {
    Setting sync = parse_yaml(text, {});
    for (const char* key : {"group", "shard_parameters"}) sync.set(key, job.config["sync"][key]);
    plans.emplace_back(text, SyncPlan(resolve(sync_options(), sync)));
  }
  return plans;
}

void print_forecasts(const Job& job, StepPlan plan, const Cluster& cluster, bool is_measured,
                     Backend& backend, bool prints) {
  std::string table = fmt::format(
      "predicted steps on {} ranks, with a {} link of {:.4g} Mbit/s and {:.3g} ms\n  "
      "{:<56}{:>9}{:>11}{:>12}\n",
      cluster.ranks, is_measured ? "measured" : "given", cluster.link.bytes_per_second * 8e-6,
      cluster.link.latency * 1e3, "sync", "ms", "samples/s", "sent");
  for (const auto& [name, sync] : candidates(job)) {
    plan.sync = sync;
    const Forecast step = forecast(plan, cluster, backend);
    table += fmt::format("  {:<56}{:>9.2f}{:>11.0f}{:>12}\n", name, step.step_seconds * 1e3,
                         static_cast<double>(job.sampler.batch_size(0)) / step.step_seconds,
                         format_bytes(std::llround(step.bytes_per_step)));
  }
  if (prints) fmt::print("{}", table);
}

/// Its link is still to be measured, unless the options give one or a GPU.
Cluster cluster_for(const CheckOptions& options, int ranks, int ranks_per_host) {
  constexpr int kGpusOfAHost = 8;
  Cluster cluster{options.ranks.value_or(ranks),
                  options.ranks_per_host.value_or(options.gpu ? kGpusOfAHost : ranks_per_host)};
  if (options.gpu)
    cluster.link = usual_link(gpu_model(*options.gpu), cluster.ranks <= cluster.ranks_per_host);
  if (options.megabits_per_second)
    cluster.link = {options.gpu ? cluster.link.latency : 1e-4,
                    *options.megabits_per_second * 1e6 / 8};
  if (options.latency_milliseconds) cluster.link.latency = *options.latency_milliseconds / 1e3;
  return cluster;
}

/// The config, but that a bad sample does not keep the others from being looked at.
Setting listing_all_faults(Setting config) {
  Setting data = config["data"];
  data.set("on_error", "skip");
  config.set("data", data);
  return config;
}

void check_data(const Job& job, const CheckOptions& options, const Setting& on_error) {
  const auto [text, faults] = report_data(job, options.samples);
  if (!options.is_json) fmt::print("{}", text);
  if (!faults.empty() && on_error.is("stop")) {
    throw InputError(
        fmt::format("{}\n{} bad sample{} in all; mend the data, or set 'data.on_error: skip'",
                    faults.front(), faults.size(), faults.size() == 1 ? "" : "s"));
  }
  if (!options.preview.empty()) write_preview(job.plan(), options.preview);
}

/// Compiles rank 0's step, and prints what it takes.
StepEstimate print_plan(const Job& job, const StepPlan& plan, const Cluster& cluster,
                        const RunExtras& extras, const CheckOptions& options, Backend& backend,
                        Reporter& reporter) {
  const std::vector<int> labels = job.group_labels(cluster.host_labels());
  job.require_separable(plan, labels);
  const std::unique_ptr<Communicator> world = imaginary_job(cluster.ranks);
  const Topology topology(*world, labels, plan.sync.shards_groups());
  const auto arena = std::make_shared<Arena>(backend);
  TrainStep step(plan, topology, arena);
  StepEstimate estimate = estimate_step(step, *arena, extras);
  job.require_batch_statistics(step, cluster.ranks);
  report_plan(step, cluster.ranks, job.warnings, reporter);
  if (!options.is_json) {
    print_parameters(job.task->model(), job.config["model"]["name"].text(), &job.groups);
    print_step(estimate, cluster.ranks);
  }
  if (options.gpu) {
    const GpuRoofline roofline =
        roofline_on(gpu_model(*options.gpu), cuda_options(job.config).allow_tf32, cluster, step);
    estimate.seconds = roofline.seconds;
    if (!options.is_json) print_roofline(roofline, estimate, plan, cluster, backend);
  }
  std::vector<const Program*> programs;
  for (const TrainStep::Run& run : step.prepare()) {
    if (run.updates) programs.push_back(run.program);
  }
  if (options.drawing) {
    if (is_regular_file(*options.drawing) && file_size(*options.drawing) > 0 &&
        !map_file(*options.drawing).view().starts_with("digraph"))
      throw InputError(options.drawing->string() + " exists and is no drawing; name another file");
    std::string drawings;
    for (const Program* program : programs) drawings += to_dot(program->graph());
    write_file_atomically(*options.drawing, drawings);
  }
  for (const Program* program : programs) {
    if (options.shows_graph) fmt::print("graph\n{}", to_string(program->graph()));
  }
  return estimate;
}

}  // namespace

void print_parameters(const Module& model, const std::string& name, const ParameterGroups* groups) {
  fmt::print("model {}\n", name);
  const Variables parameters = model.parameters();
  size_t width = 0;
  for (const Variable& parameter : parameters) width = std::max(width, parameter.name().size());
  int64_t total = 0;
  int64_t frozen = 0;
  for (const Variable& parameter : parameters) {
    std::string note = parameter.is_frozen() ? "  frozen" : "";
    if (note.empty() && groups != nullptr && !groups->has_one_rule())
      note = "  " + groups->rule_for(parameter).summary;
    fmt::print("  {:<{}}  {}{}\n", parameter.name(), width, to_string(parameter.type().shape),
               note);
    total += parameter.type().count();
    if (parameter.is_frozen()) frozen += parameter.type().count();
  }
  fmt::print("  parameters: {}{}\n", total,
             frozen > 0 ? fmt::format(", of which {} train", total - frozen) : "");
}

void check_command(const Invocation& invocation, const ConfigArguments& arguments,
                   const CheckOptions& options) {
  if (has_extension(arguments.file, ".onnx")) return check_onnx_command(invocation, arguments);
  Communicator& communicator = invocation.communicator;
  together(communicator, [&] {
    if (options.megabits_per_second && options.ranks.value_or(communicator.size()) == 1) {
      throw InputError("--link needs several ranks to plan for; add -n");
    }
    if (std::isnan(options.megabits_per_second.value_or(0) +
                   options.latency_milliseconds.value_or(0)))
      throw InputError("--link and --latency must be numbers");
    if (options.latency_milliseconds && !options.megabits_per_second && !options.gpu &&
        communicator.size() == 1) {
      throw InputError("--latency needs a link to belong to; add --link");
    }
  });
  const Setting config = read_config(invocation, arguments);
  Setting here = config;
  if (options.gpu) here.set("device", "cpu");
  const Process process = prepare_process(invocation, here);
  const std::unique_ptr<Backend> described =
      options.gpu ? described_gpu(gpu_model(*options.gpu), cuda_options(config)) : nullptr;
  Backend& backend = described ? *described : process.backend;
  std::optional<Job> job;
  with_shared_indexes(communicator, {}, [&](Indexes& indexes) {
    job.emplace(listing_all_faults(config), &indexes, Job::Purpose::plan);
  });
  require_agreement(communicator, job->shared_facts());

  const auto own_host = static_cast<int>(std::ranges::count(host_labels(communicator), 0));
  Cluster cluster = cluster_for(options, communicator.size(), own_host);
  const bool is_first = communicator.rank() == 0;
  together(communicator, [&] {
    job->group_labels(cluster.host_labels());
    if (is_first) check_data(*job, options, config["data"]["on_error"]);
  });
  load_pretrained(*job->task, /*is_sharded=*/false, communicator, invocation.reporter);
  encode_frozen_weights(*job->task, communicator);

  // Hosts that are planned for are taken to be like this one.
  const int64_t share =
      process.memory_bytes * own_host / std::min(cluster.ranks_per_host, cluster.ranks);
  const MemoryBudget budget = agreed_budget(
      job->memory, static_cast<int64_t>(backend.free_memory().value_or(share)), communicator);
  const RunExtras extras{job->evaluation.has_value(), communicator.size() > 1};
  const MemoryFit fit(budget, cluster, backend, extras);
  StepPlan plan = job->plan();
  plan.config = agreed_step(plan, fit, communicator, invocation.reporter);
  StepEstimate estimate;
  together(communicator, [&] {
    if (is_first)
      estimate = print_plan(*job, plan, cluster, extras, options, backend, invocation.reporter);
  });
  const bool fits =
      broadcast(communicator, estimate.memory.total() > budget.bytes ? "no" : "").empty();

  Json record = record_of(estimate, plan);
  const bool is_measured = !options.megabits_per_second;
  if (fits && !options.gpu && cluster.ranks > 1 && (!is_measured || communicator.size() > 1)) {
    if (is_measured) cluster.link = measure_link(communicator);
    if (options.latency_milliseconds) cluster.link.latency = *options.latency_milliseconds / 1e3;
    // Every rank runs the forecasts, so that they compete for memory as they would in training.
    together(communicator, [&] {
      if (!options.is_json)
        return print_forecasts(*job, plan, cluster, is_measured, backend, is_first);
      record["step_seconds"] = forecast(plan, cluster, backend).step_seconds;
    });
  }
  if (is_first && options.is_json) fmt::print("{}", to_json_text(record));
  together(communicator, [&] {
    if (fits || !is_first) return;
    // Without a budget, the plan may well be for another machine.
    if (budget.is_given || options.gpu)
      throw InputError(fit.explain_shortage(plan, estimate.memory.total()));
    invocation.reporter.warn(fmt::format(
        "here a rank has only {}; to check the plan against other hardware, set train.memory",
        format_bytes(budget.bytes)));
  });
}

}  // namespace tutti
