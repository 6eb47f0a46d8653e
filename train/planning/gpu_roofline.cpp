#include "train/planning/gpu_roofline.h"

#include <algorithm>
#include <map>

#include "core/compile/bind_kernels.h"
#include "core/runtime/describe.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

// The fractions of the peak rates that good kernels are reported to reach. They are assumed, and
// have not been fitted to runs of tutti.
constexpr double kMatmulEfficiency = 0.7;
constexpr double kOtherEfficiency = 0.45;  ///< Convolutions and attention.
constexpr double kMemoryEfficiency = 0.85;
constexpr double kLinkEfficiency = 0.8;
/// Between two kernels of a CUDA graph.
constexpr double kLaunchSeconds = 2e-6;

/// Follows the compute stream and the link through a step's programs.
class GpuTimeline {
 public:
  GpuTimeline(const GpuModel& gpu, bool allows_tf32, const Cluster& cluster,
              const Communicator& group)
      : gpu_(gpu),
        allows_tf32_(allows_tf32),
        outer_{cluster.link},
        inner_{usual_link(gpu, true)},
        group_in_host_(group.size() <= cluster.ranks_per_host &&
                               cluster.ranks > cluster.ranks_per_host
                           ? &group
                           : nullptr) {}

  void run(const Program& program) {
    const Graph& graph = program.graph();
    std::map<int, double> arrivals;
    for (const Step& step : program.executable().steps) {
      const Node* node = step.node >= 0 ? &graph.nodes[step.node] : nullptr;
      if (node != nullptr && is<op::CallOut>(node->op)) {
        arrivals[step.node] = send(bytes_to_send(graph, *node), communicator_of(*node));
      } else if (node != nullptr && is<op::Await>(node->op)) {
        wait_until(arrivals[node->inputs[0].node]);
      } else {
        launch(describe(graph, step), node, step.kernel.launches);
      }
    }
  }

  /// Returns when the bytes will have arrived.
  double send(int64_t bytes, const Communicator* among = nullptr) {
    if (bytes == 0) return now_;
    auto& [link, free_at] = among != nullptr && among == group_in_host_ ? inner_ : outer_;
    free_at = std::max(free_at, now_) + link.latency +
              (static_cast<double>(bytes) / link.bytes_per_second);
    return free_at;
  }

  void wait_until(double time) {
    waiting_ += std::max(0.0, time - now_);
    now_ = std::max(now_, time);
  }

  GpuRoofline finish() && {
    GpuRoofline result{now_, waiting_, at_peak_ / now_};
    for (auto& [name, kernels] : kernels_) result.kernels.push_back(std::move(kernels));
    std::ranges::sort(result.kernels, std::greater(),
                      [](const auto& each) { return each.total.seconds; });
    return result;
  }

 private:
  struct Lane {
    Link link;
    double free_at = 0;
  };

  void launch(const Span& span, const Node* node, int64_t launches) {
    double seconds = static_cast<double>(span.bytes) / (gpu_.memory_bytes * kMemoryEfficiency);
    if (span.flops > 0) {
      const double float32_flops = allows_tf32_ ? gpu_.tf32_flops : gpu_.float32_flops;
      const double least = static_cast<double>(span.flops) /
                           (is_half(node->types[0].dtype) ? gpu_.half_flops : float32_flops);
      seconds = std::max(seconds,
                         least / (is<op::MatMul>(node->op) ? kMatmulEfficiency : kOtherEfficiency));
      if (node->site.phase != Phase::recompute && node->site.path != "update") at_peak_ += least;
    }
    seconds += static_cast<double>(launches) * kLaunchSeconds;
    now_ += seconds;
    auto& [total, count] =
        kernels_
            .try_emplace({span.name, span.detail},
                         GpuRoofline::Kernels{{.name = span.name, .detail = span.detail}})
            .first->second;
    total.seconds += seconds;
    total.bytes += span.bytes;
    total.flops += span.flops;
    count += launches;
  }

  const GpuModel& gpu_;
  bool allows_tf32_;
  Lane outer_;
  Lane inner_;
  const Communicator*
      group_in_host_;  ///< Which has the host's own interconnect, if there are several hosts.
  // In seconds.
  double now_ = 0;

  double waiting_ = 0;
  double at_peak_ = 0;  ///< What the model's arithmetic would take at the peak rate.
  std::map<std::pair<std::string, std::string>, GpuRoofline::Kernels> kernels_;
};

}  // namespace

GpuRoofline roofline_on(const GpuModel& gpu, bool allows_tf32, const Cluster& cluster,
                        TrainStep& step) {
  GpuTimeline timeline(gpu, allows_tf32, cluster, step.topology().group());
  // A delayed exchange is in flight during the steps after it.
  const std::optional<FragmentPlan>& fragments = step.plan().sync.fragments;
  const double exchanged = timeline.send(step.strategy().bytes_between_steps());
  if (!fragments || fragments->delay == 0) timeline.wait_until(exchanged);
  for (const TrainStep::Run& run : step.prepare()) {
    for (int i = 0; i < run.times; ++i) timeline.run(*run.program);
  }
  timeline.wait_until(exchanged);
  return std::move(timeline).finish();
}

Link usual_link(const GpuModel& gpu, bool is_one_host) {
  constexpr double kLatency = 3e-5;
  constexpr double kBetweenHosts = 50e9;
  return {kLatency, kLinkEfficiency *
                        (is_one_host ? gpu.link_bytes : std::min(gpu.link_bytes, kBetweenHosts))};
}

}  // namespace tutti
