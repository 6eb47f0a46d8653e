#include <fmt/core.h>

#include "core/compile/cost.h"
#include "dist/collectives.h"
#include "launch/commands/commands.h"
#include "launch/console.h"
#include "train/agreement.h"
#include "train/trainer.h"

namespace tutti {
namespace {

int64_t bytes_of(const Variables& variables) {
  int64_t bytes = 0;
  for (const Variable& variable : variables) bytes += static_cast<int64_t>(variable.type().bytes());
  return bytes;
}

void print_data(const Job& job) {
  fmt::print("data\n  train: {} samples of {}\n", job.training.size(),
             to_string(job.training.fields()));
  if (job.evaluation) fmt::print("  eval: {} samples\n", job.evaluation->size());
}

void print_model(const Job& job) {
  fmt::print("model {}\n", job.config["model"]["name"].text());
  const Variables parameters = job.task.model().parameters();
  size_t width = 0;
  for (const Variable& parameter : parameters) width = std::max(width, parameter.name().size());
  int64_t total = 0;
  for (const Variable& parameter : parameters) {
    fmt::print("  {:<{}}  {}\n", parameter.name(), width, to_string(parameter.type().shape));
    total += parameter.type().count();
  }
  fmt::print("  parameters: {}\n", total);
}

void print_step(const Job& job, const TrainStep& step, const Program& program, const Arena& arena,
                int ranks) {
  const int64_t model = bytes_of(job.task.model().state());
  const int64_t optimizer = bytes_of(step.state());
  const int64_t working = static_cast<int64_t>(arena.size()) + bytes_of(step.accumulators());
  fmt::print(
      "memory for each rank: {}\n  model: {}\n  optimizer: {}\n  activations and gradients: {}\n",
      format_bytes(model + optimizer + working), format_bytes(model), format_bytes(optimizer),
      format_bytes(working));

  int64_t work = 0;
  for (const Node& node : program.graph().nodes) work += flops(program.graph(), node);
  const int64_t sent = bytes_to_send(program.graph());
  fmt::print(
      "each step, on each of {} ranks\n  compute: {:.3g} GFLOP in {} kernels for each micro-batch\n"
      "  traffic: {} sent ({} bytes)\n",
      ranks, static_cast<double>(work) / 1e9, program.kernel_count(), format_bytes(sent), sent);
}

}  // namespace

void check_command(const Invocation& invocation, const ConfigArguments& arguments,
                   const CheckOptions& options) {
  const Setting config = read_config(invocation, arguments);
  const Process process = prepare_process(invocation, config);
  std::optional<Job> job;
  together(invocation.communicator, [&] { job.emplace(config); });
  require_agreement(invocation.communicator, job->shared_facts());
  if (invocation.communicator.rank() > 0) return;

  const std::unique_ptr<Communicator> planned =
      imaginary_job(options.ranks.value_or(invocation.communicator.size()));
  const auto arena = std::make_shared<Arena>(process.backend);
  TrainStep step(*job, *planned, arena);
  const Program& program = step.prepare();
  report_plan(*job, step, planned->size(), invocation.reporter);
  print_data(*job);
  print_model(*job);
  print_step(*job, step, program, *arena, planned->size());
  if (options.shows_graph) fmt::print("graph\n{}", to_string(program.graph()));
}

}  // namespace tutti
