#include "core/backends/cuda/described_gpu.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/backends/cuda/backend.h"
#include "core/backends/cuda/driver.h"

namespace tutti {
namespace {

constexpr double kTera = 1e12;
constexpr double kGiga = 1e9;

// Dense rates from NVIDIA's data sheets, with sums in float32. Memory is what CUDA reports.
// clang-format off
constexpr std::array kGpus{
    //       key        name                sm   GiB   16 bits       TF32         float32      memory        link
    GpuModel{"a100",    "A100 SXM 80GB",    80,  79,   312 * kTera,  156 * kTera, 19.5 * kTera, 2039 * kGiga, 300 * kGiga},
    GpuModel{"a100-40", "A100 SXM 40GB",    80,  39,   312 * kTera,  156 * kTera, 19.5 * kTera, 1555 * kGiga, 300 * kGiga},
    GpuModel{"h100",    "H100 SXM",         90,  79,   989 * kTera,  494 * kTera, 67 * kTera,   3350 * kGiga, 450 * kGiga},
    GpuModel{"h200",    "H200 SXM",         90,  139,  989 * kTera,  494 * kTera, 67 * kTera,   4800 * kGiga, 450 * kGiga},
    GpuModel{"l4",      "L4",               89,  22,   121 * kTera,  60 * kTera,  30.3 * kTera, 300 * kGiga,  32 * kGiga},
    GpuModel{"l40s",    "L40S",             89,  44,   362 * kTera,  183 * kTera, 91.6 * kTera, 864 * kGiga,  32 * kGiga},
    GpuModel{"rtx4090", "GeForce RTX 4090", 89,  23,   165 * kTera,  83 * kTera,  82.6 * kTera, 1008 * kGiga, 32 * kGiga}};
// clang-format on

/// Answers what compiling asks of a driver, and runs nothing.
class DescribedDriver final : public cuda::Driver {
 public:
  explicit DescribedDriver(const GpuModel& gpu) : gpu_(gpu) {}

  std::string description() const override {
    return fmt::format("a described {} (sm_{}, {} GiB)", gpu_.name, gpu_.architecture,
                       gpu_.gibibytes);
  }
  size_t free_memory() const override { return static_cast<size_t>(gpu_.gibibytes) << 30; }
  /// Nothing reads or writes it.
  Memory allocate(size_t /*bytes*/) override { return cpu_backend().allocate(1); }
  Memory allocate_pinned(size_t bytes) override { return cpu_backend().allocate(bytes); }

  cuda::Handle make_stream(bool /*is_urgent*/) override { return nullptr; }
  cuda::Handle make_event() override { return nullptr; }
  void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) override {}
  void record(void* /*event*/, void* /*stream*/) override {}
  void wait(void* /*event*/, void* /*stream*/) override {}
  void synchronize_stream(void* /*stream*/) override {}
  void synchronize_event(void* /*event*/) override {}
  void open_range(const std::string& /*name*/) override {}
  void close_range() override {}
  void begin_capture(void* /*stream*/) override {}
  cuda::Handle end_capture(void* /*stream*/) override { return nullptr; }
  void replay(void* /*graph*/, void* /*stream*/) override {}
  cuda::Handle load(const cuda::KernelSource& /*source*/) override { return nullptr; }
  void launch(void* /*kernel*/, int64_t /*blocks*/, std::span<void*> /*arguments*/,
              void* /*stream*/) override {}

  std::optional<cuda::LibraryKernel> bind(const cuda::Gemm& /*gemm*/, int /*plan*/) override {
    return kernel_with(cuda::kMaxMatmulWorkspaceBytes);
  }
  std::optional<cuda::LibraryKernel> bind(const cuda::Convolution& /*convolution*/,
                                          int /*plan*/) override {
    return kernel_with(cuda::kMaxMatmulWorkspaceBytes);
  }
  /// By the limits that cuDNN documents. Its gradient sums the queries' in float32.
  std::optional<cuda::LibraryKernel> bind(const cuda::Attention& attention) override {
    const bool is_hopper = gpu_.architecture >= 90;
    const Shape& queries = attention.input(cuda::Attention::Role::queries).shape;
    if (queries[3] > (is_hopper ? 256 : 128) || (attention.is_ragged() && !is_hopper))
      return std::nullopt;
    return kernel_with(attention.is_gradient ? element_count(queries) * sizeof(float) : 0);
  }

 private:
  static cuda::LibraryKernel kernel_with(size_t workspace_bytes) {
    return {[](const Launch& /*launch*/, void* /*stream*/) {}, workspace_bytes};
  }

  GpuModel gpu_;
};

}  // namespace

std::span<const GpuModel> gpu_models() { return kGpus; }

const GpuModel& gpu_model(std::string_view key) {
  const auto* found = std::ranges::find(kGpus, key, &GpuModel::key);
  if (found == kGpus.end()) throw InputError(fmt::format("no GPU '{}' is described", key));
  return *found;
}

std::unique_ptr<Backend> described_gpu(const GpuModel& gpu, const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(std::make_shared<DescribedDriver>(gpu), options);
}

}  // namespace tutti
