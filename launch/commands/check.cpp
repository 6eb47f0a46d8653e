#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/compile/cost.h"
#include "core/runtime/describe.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/files/file.h"
#include "launch/commands/commands.h"
#include "launch/config/yaml.h"
#include "launch/process/console.h"
#include "train/job.h"
#include "train/planning/forecast.h"
#include "train/planning/plan_report.h"
#include "train/tasks/pretrained.h"

namespace tutti {
namespace {

int64_t bytes_of(const Variables& variables) {
  int64_t bytes = 0;
  for (const Variable& variable : variables) bytes += static_cast<int64_t>(variable.type().bytes());
  return bytes;
}

void print_step(const Job& job, const TrainStep& step, const std::vector<const Program*>& programs,
                const Arena& arena, int ranks) {
  const int64_t model = bytes_of(job.task->model().state());
  int64_t optimizer = 0;
  int64_t sync = 0;
  for (const SavedState& state : step.state()) {
    (state.variable.name().starts_with("sync.") ? sync : optimizer) += bytes_of({state.variable});
  }
  auto working = static_cast<int64_t>(arena.size());
  for (const ObjectiveStep& objective : step.objective_steps())
    working += bytes_of(objective.accumulators());
  fmt::print(
      "memory for each rank: {}\n  model: {}\n  optimizer: {}\n  activations and gradients: {}\n",
      format_bytes(model + optimizer + sync + working), format_bytes(model),
      format_bytes(optimizer), format_bytes(working));
  if (sync > 0) fmt::print("  anchors and residuals: {}\n", format_bytes(sync));

  int64_t work = 0;
  size_t kernels = 0;
  int64_t sent = step.strategy().bytes_between_steps();
  for (const Program* program : programs) {
    for (const Node& node : program->graph().nodes) work += flops(program->graph(), node);
    kernels += program->kernel_count();
    sent += bytes_to_send(program->graph());
  }
  fmt::print(
      "each step, on rank 0 of {}\n  compute: {:.4g} GFLOP in {} kernels for each micro-batch\n"
      "  traffic: {} sent ({} bytes)\n",
      ranks, static_cast<double>(work) / 1e9, kernels, format_bytes(sent), sent);
}

/// The config's own setting, then the usual alternatives with its groups.
std::vector<std::pair<std::string, SyncPlan>> candidates(const Job& job) {
  std::vector<std::pair<std::string, SyncPlan>> plans{{"as configured", job.sync}};
  for (const char* text : {"{compression: none}", "{compression: fp16}", "{compression: topk}",
                           "{compression: powersgd}", "{mode: partial}",
                           "{mode: partial, delay: 4, compression: fp16}", "{mode: local}",
                           "{mode: diloco, parts: 4, delay: 4, compression: fp16}"}) {
    Setting sync = parse_yaml(text, {});
    sync.set("group", job.config["sync"]["group"]);
    plans.emplace_back(text, SyncPlan(resolve(sync_options(), sync)));
  }
  return plans;
}

void print_forecasts(const Job& job, const Cluster& cluster, bool is_measured, Backend& backend,
                     bool prints) {
  std::string table = fmt::format(
      "predicted steps on {} ranks, with a {} link of {:.4g} Mbit/s and {:.3g} ms\n  "
      "{:<56}{:>9}{:>11}{:>12}\n",
      cluster.ranks, is_measured ? "measured" : "given", cluster.link.bytes_per_second * 8e-6,
      cluster.link.latency * 1e3, "sync", "ms", "samples/s", "sent");
  for (const auto& [name, sync] : candidates(job)) {
    StepPlan plan = job.plan();
    plan.sync = sync;
    const Forecast step = forecast(plan, cluster, backend);
    table += fmt::format("  {:<56}{:>9.2f}{:>11.0f}{:>12}\n", name, step.step_seconds * 1e3,
                         static_cast<double>(job.sampler.batch_size(0)) / step.step_seconds,
                         format_bytes(std::llround(step.bytes_per_step)));
  }
  if (prints) fmt::print("{}", table);
}

/// The config, but that a bad sample does not keep the others from being looked at.
Setting listing_all_faults(Setting config) {
  Setting data = config["data"];
  data.set("on_error", "skip");
  config.set("data", data);
  return config;
}

void check_data(const Job& job, const CheckOptions& options, const Setting& on_error) {
  const std::vector<std::string> faults = print_data(job, options.samples);
  if (!faults.empty() && on_error.is("stop")) {
    throw InputError(
        fmt::format("{}\n{} bad sample{} in all; mend the data, or set 'data.on_error: skip'",
                    faults.front(), faults.size(), faults.size() == 1 ? "" : "s"));
  }
  if (!options.preview.empty()) write_preview(job.plan(), options.preview);
}

void print_plan(const Job& job, const Cluster& cluster, const CheckOptions& options,
                Backend& backend, Reporter& reporter) {
  load_weights(job.task->model(), job.config["model"], reporter);
  const std::unique_ptr<Communicator> world = imaginary_job(cluster.ranks);
  const Topology topology(*world, job.group_labels(cluster.host_labels()));
  const auto arena = std::make_shared<Arena>(backend);
  TrainStep step(job.plan(), topology, arena);
  const std::vector<const Program*> programs = step.prepare();
  report_plan(step, cluster.ranks, job.warnings, reporter);
  print_parameters(job.task->model(), job.config["model"]["name"].text(), &job.groups);
  print_step(job, step, programs, *arena, cluster.ranks);
  if (options.drawing) {
    if (is_regular_file(*options.drawing) && file_size(*options.drawing) > 0 &&
        !map_file(*options.drawing).view().starts_with("digraph"))
      throw InputError(options.drawing->string() + " exists and is no drawing; name another file");
    std::string drawings;
    for (const Program* program : programs) drawings += to_dot(program->graph());
    write_file_atomically(*options.drawing, drawings);
  }
  if (!options.shows_graph) return;
  for (const Program* program : programs) fmt::print("graph\n{}", to_string(program->graph()));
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
    if (options.latency_milliseconds && !options.megabits_per_second && communicator.size() == 1) {
      throw InputError("--latency needs a link to belong to; add --link");
    }
  });
  const Setting config = read_config(invocation, arguments);
  const Process process = prepare_process(invocation, config);
  std::optional<Job> job;
  with_shared_indexes(communicator, {},
                      [&](Indexes& indexes) { job.emplace(listing_all_faults(config), &indexes); });
  require_agreement(communicator, job->shared_facts());

  const auto own_host = static_cast<int>(std::ranges::count(host_labels(communicator), 0));
  Cluster cluster{options.ranks.value_or(communicator.size()),
                  options.ranks_per_host.value_or(own_host)};
  const bool is_first = communicator.rank() == 0;
  together(communicator, [&] {
    if (!is_first) return;
    check_data(*job, options, config["data"]["on_error"]);
    print_plan(*job, cluster, options, process.backend, invocation.reporter);
  });

  const bool is_measured = !options.megabits_per_second;
  if (cluster.ranks == 1 || (is_measured && communicator.size() == 1)) return;
  cluster.link =
      is_measured ? measure_link(communicator) : Link{1e-4, *options.megabits_per_second * 1e6 / 8};
  if (options.latency_milliseconds) cluster.link.latency = *options.latency_milliseconds / 1e3;
  // Every rank runs the forecasts, so that they compete for memory as they would in training.
  together(communicator,
           [&] { print_forecasts(*job, cluster, is_measured, process.backend, is_first); });
}

}  // namespace tutti
