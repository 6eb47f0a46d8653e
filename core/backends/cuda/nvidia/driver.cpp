// The driver of a real GPU, and the module's entry point.

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>

#include "core/backends/cuda/backend.h"
#include "core/backends/cuda/nvidia/cublas.h"
#include "core/backends/cuda/nvidia/cudnn.h"
#include "core/backends/cuda/nvidia/nvrtc.h"
#include "core/base/error.h"

namespace tutti::cuda {
namespace {

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }

/// A kernel's handle, which is empty until its batch is compiled.
struct LoadedKernel {
  Handle library;
  cudaKernel_t entry = nullptr;
};

class NvidiaDriver final : public Driver {
 public:
  explicit NvidiaDriver(const CudaOptions& options) : options_(options) {
    enter();
    check(cudaGetDeviceProperties(&properties_, options.device), "describe itself");
    require_architecture(architecture(), description());
  }

  std::string description() const override {
    return fmt::format("{} (cuda:{}, sm_{}, {} GiB)", properties_.name, options_.device,
                       architecture(), properties_.totalGlobalMem >> 30);
  }

  size_t free_memory() const override {
    enter();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure its memory");
    return free;
  }

  Memory allocate(size_t bytes) override {
    enter();
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // Clears the error, which the next library would take for its own.
      return nullptr;
    }
    check(status, "allocate memory");
    return {static_cast<std::byte*>(block), releasing(cudaFree)};
  }

  Memory allocate_pinned(size_t bytes) override {
    enter();
    void* block = nullptr;
    check(cudaHostAlloc(&block, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
          "pin host memory");
    return {static_cast<std::byte*>(block), releasing(cudaFreeHost)};
  }

  Handle make_stream(bool is_urgent) override {
    enter();
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "make a stream");
    cudaStream_t stream = nullptr;
    check(
        cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_urgent ? highest : lowest),
        "make a stream");
    return {stream, cudaStreamDestroy};
  }

  Handle make_event() override {
    enter();
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    return {event, cudaEventDestroy};
  }

  void copy(void* to, const void* from, size_t bytes, void* stream) override {
    enter();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "copy");
  }

  void record(void* event, void* stream) override {
    enter();
    check(cudaEventRecord(as_event(event), as_stream(stream)), "record an event");
  }

  void wait(void* event, void* stream) override {
    enter();
    check(cudaStreamWaitEvent(as_stream(stream), as_event(event), cudaEventWaitDefault),
          "wait for an event");
  }

  void synchronize_stream(void* stream) override {
    enter();
    check(cudaStreamSynchronize(as_stream(stream)), "finish its work");
  }

  void synchronize_event(void* event) override {
    enter();
    check(cudaEventSynchronize(as_event(event)), "finish its work");
  }

  void open_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void close_range() override { nvtxRangePop(); }

  void begin_capture(void* stream) override {
    enter();
    compile_waiting_kernels();
    // The loader's threads may go on pinning memory meanwhile.
    check(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeThreadLocal),
          "capture a graph");
  }

  Handle end_capture(void* stream) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(as_stream(stream), &graph), "capture a graph");
    const Handle owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    // Without the flag, collectives would lose their stream's priority.
    check(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority),
          "instantiate a graph");
    return {executable, cudaGraphExecDestroy};
  }

  void replay(void* graph, void* stream) override {
    enter();
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)),
          "launch a graph");
  }

  Handle load(const KernelSource& source) override {
    waiting_sources_.push_back(source);
    return waiting_kernels_.emplace_back(std::make_shared<LoadedKernel>());
  }

  void launch(void* kernel, int64_t blocks, std::span<void*> arguments, void* stream) override {
    enter();
    compile_waiting_kernels();
    std::array<void*, kMaxArguments> addresses{};
    for (size_t i = 0; i < arguments.size(); ++i) addresses[i] = &arguments[i];
    check(cudaLaunchKernel(static_cast<LoadedKernel*>(kernel)->entry,
                           dim3(static_cast<unsigned>(blocks)), dim3(kThreads), addresses.data(), 0,
                           as_stream(stream)),
          "launch a kernel");
  }

  std::string library_setup() const override {
    return fmt::format("{}, cuBLASLt {}, cuDNN {}, TF32 {}", properties_.name, Cublas::version(),
                       Cudnn::version(), options_.allow_tf32);
  }

  std::optional<LibraryKernel> bind(const Gemm& gemm, int plan) override {
    return bind_with(cublas_, gemm, plan);
  }
  std::optional<LibraryKernel> bind(const Convolution& convolution, int plan) override {
    return bind_with(cudnn_, convolution, plan);
  }
  std::optional<LibraryKernel> bind(const Attention& attention) override {
    return bind_with(cudnn_, attention);
  }

 private:
  int architecture() const { return (10 * properties_.major) + properties_.minor; }

  void check(cudaError_t status, std::string_view action) const {
    if (status == cudaSuccess) return;
    throw Error(fmt::format("cuda:{} failed to {}: {} ({})", options_.device, action,
                            cudaGetErrorString(status), cudaGetErrorName(status)));
  }

  void compile_waiting_kernels() {
    if (waiting_kernels_.empty()) return;
    const std::vector<KernelSource> sources = std::exchange(waiting_sources_, {});
    const std::vector<std::shared_ptr<LoadedKernel>> kernels = std::exchange(waiting_kernels_, {});
    std::vector<Handle> libraries;
    for (std::string& cubin : compile_in_batches(sources, architecture(), cache_))
      libraries.push_back(load_library(std::make_shared<std::string>(std::move(cubin))));
    for (size_t i = 0; i < kernels.size(); ++i) {
      auto& [library, entry] = *kernels[i];
      library = libraries[i / kKernelsInABatch];
      check(cudaLibraryGetKernel(&entry, static_cast<cudaLibrary_t>(library.get()),
                                 sources[i].name.c_str()),
            "load a kernel");
      // This forces the load now. Lazy loading at the kernel's first launch could wait for a
      // collective that is in flight.
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, entry), "load a kernel");
    }
  }

  Handle load_library(const std::shared_ptr<std::string>& cubin) const {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin->data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a kernel");
    return {library, [cubin](cudaLibrary_t loaded) { cudaLibraryUnload(loaded); }};
  }

  /// The current device belongs to the thread, and a new thread starts on device 0.
  void enter() const {
    int current = 0;
    check(cudaGetDevice(&current), "start");
    thread_local bool has_context = false;
    if (has_context && current == options_.device) return;
    check(cudaSetDevice(options_.device), "start");
    has_context = true;
  }

  std::function<void(void*)> releasing(cudaError_t (*release)(void*)) const {
    return [release, device = options_.device](void* block) {
      cudaSetDevice(device);
      release(block);
    };
  }

  /// A library starts when first needed: a model without convolutions never waits for cuDNN.
  template <typename Library, typename Problem>
  std::optional<LibraryKernel> bind_with(std::optional<Library>& library, const Problem& problem,
                                         auto... plan) {
    enter();
    if (!library) library.emplace(options_);
    std::optional<LibraryKernel> kernel = library->bind(problem, plan...);
    if (!kernel && ((plan > 0) || ...)) return std::nullopt;
    if (!kernel) {
      // A broken installation looks the same, and the results would not give it away.
      fmt::print(stderr,
                 "warning: on cuda:{}, {} has no kernel for {}, so slower code computes it; {} "
                 "shows why\n",
                 options_.device, Library::kName, to_string(problem), Library::kLogSettings);
      return std::nullopt;
    }
    kernel->launch = [this, enqueue = std::move(kernel->launch)](const Launch& launch,
                                                                 void* stream) {
      enter();
      enqueue(launch, stream);
    };
    return kernel;
  }

  CudaOptions options_;
  cudaDeviceProp properties_{};
  DiskCache cache_ = DiskCache::of_user();
  std::vector<KernelSource> waiting_sources_;
  std::vector<std::shared_ptr<LoadedKernel>> waiting_kernels_;
  std::optional<Cublas> cublas_;
  std::optional<Cudnn> cudnn_;
};

}  // namespace

extern "C" Backend* tutti_make_cuda_backend(const CudaOptions& options) {
  return new CudaBackend(std::make_shared<NvidiaDriver>(options), options, DiskCache::of_user());
}

}  // namespace tutti::cuda
