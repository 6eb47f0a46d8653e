#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include <map>
#include "core/backends/cuda/backend.h"
#include "tests/cuda/simulator/guarded_memory.h"
#include "tests/cuda/simulator/host_kernels.h"
#include "tests/cuda/simulator/work_graph.h"

namespace tutti::cuda {

struct Simulation {
  Order order = Order::needed_only;
  bool reverses_threads = false;
  bool has_libraries = true;  ///< Off: cuBLASLt and cuDNN refuse everything.
  /// How many plans the libraries have for a matmul or a convolution, and the one that does not
  /// sleep.
  int plans = 1;
  int fastest_plan = 0;
  size_t memory_bytes = size_t{1} << 30;
};

/// A GPU on the host, whose streams do nothing until the host waits. Misuse throws from the call
/// that commits it, or else from the next wait. Make one with `std::make_shared`.
///
/// Back ends on several threads may share a driver, as the ranks of a job: one thread's wait then
/// runs the work of all. A wait that no thread ends within ten seconds throws.
class SimulatedDriver final : public Driver, public std::enable_shared_from_this<SimulatedDriver> {
 public:
  struct Counts {
    int launches = 0;  ///< Of kernels, by the host: a replay adds none.
    int captures = 0;
    int replays = 0;
    std::map<int, int> launches_of_plans;
  };

  explicit SimulatedDriver(const Simulation& settings = {}, HostKernels::Tamper tamper = {})
      : simulation(settings), kernels_(std::move(tamper)) {}

  /// Puts work on a stream, or in its capture, as a library such as NCCL would.
  void enqueue(void* stream, Work work);
  const GuardedMemory& memory() const { return memory_; }
  const HostKernels& kernels() const { return kernels_; }
  const Counts& counts() const { return counts_; }
  /// All that cuDNN would have been asked for.
  const std::set<Convolution>& convolutions() const { return convolutions_; }
  const std::set<Attention>& attentions() const { return attentions_; }
  /// The name of each range as it opens, and "end" as it closes.
  const std::vector<std::string>& ranges() const { return ranges_; }

  std::string description() const override { return "a simulated GPU"; }
  size_t free_memory() const override;
  Memory allocate(size_t bytes) override;
  Memory allocate_pinned(size_t bytes) override { return allocate_block(bytes, 0); }
  Handle make_stream(bool /*is_urgent*/) override { return std::make_shared<WorkGraph::Queue>(); }
  Handle make_event() override { return std::make_shared<WorkGraph::Mark>(); }
  void copy(void* to, const void* from, size_t bytes, void* stream) override;
  void record(void* event, void* stream) override;
  void wait(void* event, void* stream) override;
  void synchronize_stream(void* stream) override;
  void synchronize_event(void* event) override;
  void open_range(const std::string& name) override { ranges_.push_back(name); }
  void close_range() override { ranges_.emplace_back("end"); }
  void begin_capture(void* stream) override;
  Handle end_capture(void* stream) override;
  void replay(void* graph, void* stream) override;
  Handle load(const KernelSource& source) override;
  void launch(void* kernel, int64_t blocks, std::span<void*> arguments, void* stream) override;
  std::optional<LibraryKernel> bind(const Gemm& gemm, int plan) override;
  std::optional<LibraryKernel> bind(const Convolution& convolution, int plan) override;
  std::optional<LibraryKernel> bind(const Attention& attention) override;

  Simulation simulation;  ///< May change between programs.

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;

  Memory allocate_block(size_t bytes, size_t charged);
  void release(std::byte* block, size_t charged) noexcept;
  void run_until(const WorkGraph::NodePointer& goal);
  std::optional<LibraryKernel> library_kernel(const std::function<void(const Launch&)>& compute,
                                              int plan = 0);

  mutable std::recursive_mutex mutex_;
  std::condition_variable_any changed_;
  GuardedMemory memory_;
  HostKernels kernels_;
  WorkGraph work_;
  size_t used_bytes_ = 0;
  Counts counts_;
  std::set<Convolution> convolutions_;
  std::set<Attention> attentions_;
  std::vector<std::string> ranges_;
  std::exception_ptr failure_;  ///< From where it could not be thrown.
};

}  // namespace tutti::cuda
