#pragma once

// All that the back end asks of NVIDIA's runtime and libraries. Everything above this interface
// also runs without a GPU, on the simulated driver of the tests.

#include "core/backends/cuda/attention.h"
#include "core/backends/cuda/convolution.h"
#include "core/backends/cuda/gemm.h"
#include "core/backends/cuda/kernels/source.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// Owns a stream, an event, a graph or a loaded kernel of the driver. Work that is in flight
/// outlives its handle.
using Handle = std::shared_ptr<void>;

/// A library's kernel for a call. It enqueues its work on the driver's `stream`.
struct LibraryKernel {
  std::function<void(const Launch& launch, void* stream)> launch;
  size_t workspace_bytes = 0;
};

/// How many of a library's suggestions autotuning tries.
inline constexpr int kMostPlans = 8;

/// One GPU. Each method does what its namesake in the CUDA runtime does, and throws if that fails.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::string description() const = 0;
  virtual size_t free_memory() const = 0;
  /// Null if there is too little. Releasing memory waits for the device.
  virtual Memory allocate(size_t bytes) = 0;
  /// Host memory that kernels can address too.
  virtual Memory allocate_pinned(size_t bytes) = 0;

  /// A high-priority stream's kernels take the next free multiprocessor.
  virtual Handle make_stream(bool is_urgent) = 0;
  virtual Handle make_event() = 0;
  virtual void copy(void* to, const void* from, size_t bytes, void* stream) = 0;
  virtual void record(void* event, void* stream) = 0;
  virtual void wait(void* event, void* stream) = 0;
  virtual void synchronize_stream(void* stream) = 0;
  virtual void synchronize_event(void* event) = 0;

  /// NVTX ranges, for Nsight. They nest.
  virtual void open_range(const std::string& name) = 0;
  virtual void close_range() = 0;

  virtual void begin_capture(void* stream) = 0;
  /// The stream leaves capture mode even if this throws.
  virtual Handle end_capture(void* stream) = 0;
  virtual void replay(void* graph, void* stream) = 0;

  /// Kernels are compiled together when the next launch or capture begins, so load many first.
  virtual Handle load(const KernelSource& source) = 0;
  /// Runs `blocks` blocks of `kThreads` threads. All of a kernel's parameters are pointers.
  virtual void launch(void* kernel, int64_t blocks, std::span<void*> arguments, void* stream) = 0;

  /// All that the libraries' plans depend on: the kind of GPU, their versions and their options.
  virtual std::string library_setup() const { return description(); }
  /// Nothing if the library refuses. Plan 0 is the one that it suggests first.
  virtual std::optional<LibraryKernel> bind(const Gemm& gemm, int plan) = 0;
  virtual std::optional<LibraryKernel> bind(const Convolution& convolution, int plan) = 0;
  virtual std::optional<LibraryKernel> bind(const Attention& attention) = 0;
};

}  // namespace tutti::cuda
#pragma GCC visibility pop
