#include "train/planning/estimate.h"

#include "core/compile/bind_kernels.h"
#include "core/compile/cost.h"
#include "dist/collectives.h"
#include "train/logging/peak_memory.h"

namespace tutti {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

int64_t bytes_of(const Variables& variables, bool (*counts)(const Variable&) = nullptr) {
  size_t bytes = 0;
  for (const Variable& variable : variables)
    bytes += counts == nullptr || counts(variable) ? variable.type().bytes() : 0;
  return static_cast<int64_t>(bytes);
}

int64_t batch_bytes(const TrainStep& step) {
  size_t bytes = 0;
  for (const TensorType& type :
       step.argument_types(step.plan().micro_batch_size(step.topology().world().size())))
    bytes += type.bytes();
  return static_cast<int64_t>(bytes);
}

int64_t host_buffer_bytes(const TrainStep& step, const Variables& model, const RunExtras& extras) {
  const StepPlan& plan = step.plan();
  const int ranks = step.topology().world().size();
  const int64_t loaded = (plan.config.loader_workers + 2) * batch_bytes(step);
  int64_t bytes = loaded * (extras.evaluates ? 2 : 1);
  // Saving, loading and exporting take a few chunks.
  bytes += std::min(bytes_of(model), 12 * kMebibyte);
  if (ranks == 1) return bytes;
  bytes += std::min(bytes_of(step.trained()), static_cast<int64_t>(kSumScratchBytes)) *
           (ranks - 1) / ranks;
  // A rank keeps its own copy while the model holds the mean.
  return bytes +
         bytes_of(model, [](const Variable& own) { return own.sharing() != Sharing::replicated; });
}

MemoryEstimate estimate_memory(const TrainStep& step, const Arena& arena, const RunExtras& extras) {
  Variables model = stored_of(step.plan().task.model().state());
  if (const Module* teacher = step.plan().task.teacher())
    std::ranges::copy(teacher->state(), std::back_inserter(model));
  MemoryEstimate memory{.model = bytes_of(model),
                        .sync = step.strategy().scratch_bytes(),
                        .activations = static_cast<int64_t>(arena.size())};
  for (const SavedState& state : step.state())
    (state.variable.name().starts_with("sync.") ? memory.sync : memory.optimizer) +=
        bytes_of({state.variable});
  for (const ObjectiveStep& objective : step.objective_steps())
    memory.activations += bytes_of(objective.accumulators());

  const int ranks = step.topology().world().size();
  if (!arena.backend().is_host()) {
    memory.buffers = 2 * batch_bytes(step);  // One is copied while the other is used.
    // Captures, libraries and other shapes take a little more once training runs.
    memory.process = memory.total() / 16;
    return memory;
  }
  // What Open MPI takes once it has started, and the code and threads that only training runs.
  constexpr int64_t kMpiBytes = 9 * kMebibyte;
  constexpr int64_t kTrainingBytes = 4 * kMebibyte;
  memory.buffers = host_buffer_bytes(step, model, extras);
  memory.process = resident_memory() + kTrainingBytes +
                   (ranks > 1 && !extras.has_started_mpi ? kMpiBytes : 0) -
                   bytes_of(model, [](const Variable& own) { return own.has_memory(); });
  return memory;
}

}  // namespace

StepEstimate estimate_step(TrainStep& step, const Arena& arena, const RunExtras& extras) {
  // Roughly how many floating-point operations take as long as a byte on a link, and as a launch.
  constexpr double kCostOfSentByte = 32;
  constexpr double kCostOfLaunch = 1e5;
  StepEstimate estimate{.bytes_sent = step.strategy().bytes_between_steps()};
  int64_t nodes = 0;
  for (const TrainStep::Run& run : step.prepare()) {
    const Graph& graph = run.program->graph();
    nodes += graph.size();
    for (const Node& node : graph.nodes) {
      estimate.flops += run.times * flops(graph, node);
      estimate.cost += run.times * static_cast<double>(estimated_cost(graph, node));
    }
    for (const Step& each : run.program->executable().steps) {
      const Op* op = each.node >= 0 ? &graph.nodes[each.node].op : nullptr;
      if (op == nullptr || !is<op::Await>(*op))
        estimate.launches += run.times * each.kernel.launches;
      if (op == nullptr || is_generated(*op)) estimate.generated_bytes += run.times * each.bytes;
    }
    estimate.bytes_sent += run.times * bytes_to_send(graph);
  }
  estimate.cost += (kCostOfSentByte * static_cast<double>(estimate.bytes_sent)) +
                   (kCostOfLaunch * static_cast<double>(estimate.launches));
  estimate.memory = estimate_memory(step, arena, extras);
  // Each further length of packed rows gets programs like these.
  constexpr int64_t kBytesOfNode = 2048;
  if (arena.backend().is_host())
    estimate.memory.process += (step.length_count() - 1) * nodes * kBytesOfNode;
  return estimate;
}

StepEstimate estimate_step(const StepPlan& plan, const Cluster& cluster, Backend& backend,
                           const RunExtras& extras) {
  const std::unique_ptr<Communicator> world = imaginary_job(cluster.ranks);
  const Topology topology(*world, plan.sync.group_labels(cluster.host_labels()),
                          plan.sync.shards_groups());
  const auto arena = std::make_shared<Arena>(backend);
  TrainStep step(plan, topology, arena);
  return estimate_step(step, *arena, extras);
}

}  // namespace tutti
