#pragma once

// The CUDA back end: cuBLASLt for matmuls, cuDNN for convolutions and attention, generated kernels
// for the rest, and CUDA graphs to replay them. It reaches the GPU only through driver.h.

#include <map>

#include "core/backends/cuda/autotuner.h"
#include "core/backends/cuda/driver.h"
#include "core/backends/gpu.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

struct Fault;

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Driver> driver, const CudaOptions& options,
              DiskCache plans = DiskCache({}));

  const CudaOptions& options() const { return options_; }
  Driver& driver() const { return *driver_; }

  std::string name() const override;
  std::string description() const override { return driver_->description(); }
  bool is_host() const override { return false; }

  Memory allocate(size_t bytes) override;
  std::optional<size_t> free_memory() const override { return driver_->free_memory(); }
  Memory allocate_staging(size_t bytes) override;

  Stream& stream() override { return *stream_; }
  /// Such streams carry copies and collectives, so their work goes before that of `stream()`.
  std::unique_ptr<Stream> make_stream() override;
  std::unique_ptr<Event> make_event() override;

  bool supports(const Call& call) const override;
  bool lowers(const Call& call) const override { return is_attention(call); }
  Tensors lower(const Call& call, const Tensors& operands) const override;
  bool fuses(const Call& /*call*/) const override { return true; }
  bool groups_loops() const override { return true; }
  /// cuBLASLt's ReLU is left out of epilogues, since max(x, 0) may turn a NaN into 0.
  bool absorbs(const Call& call) const override {
    return is_gemm(call) || is<op::Scatter>(call.op);
  }
  bool accepts_layouts(const Call& call) const override;
  void choose_layouts(Call& call) const override;
  Kernel bind(const Call& call) override;

  std::string autotune(const std::function<void()>& compile) override;
  void adopt_tuning(const std::string& choices) override;
  void open_range(const std::string& name) override { driver_->open_range(name); }
  void close_range() override { driver_->close_range(); }

  bool captures() const override { return true; }
  std::function<void()> capture(const std::function<void()>& enqueue) override;

 private:
  struct LibraryEntry;
  static const LibraryEntry* library_entry(const Call& call);
  /// Whether cuDNN takes an attention with the layouts that `keeps_views` chooses.
  bool has_plan(Call call, bool keeps_views) const;
  /// The best way in which cuDNN takes an attention, if there is any.
  std::optional<Masking> masking_for(const Call& call) const;
  void make_counters();
  Kernel generated_kernel(const Call& call);

  std::shared_ptr<Driver> driver_;
  CudaOptions options_;
  std::shared_ptr<Fault> fault_;
  std::unique_ptr<Stream> stream_;
  Memory counters_;  ///< See `Recipe::uses_counters`. Kernels run one at a time, and share them.
  std::map<std::string, Handle> kernels_;  ///< By name.
  mutable Autotuner tuner_;
  mutable std::map<Gemm, std::optional<LibraryKernel>> gemms_;
  mutable std::map<Convolution, std::optional<LibraryKernel>> convolutions_;
  /// Only building a plan tells whether there is one, so asking fills this too.
  mutable std::map<Attention, std::optional<LibraryKernel>> attentions_;
};

/// The driver's own handle, a cudaStream_t, for a stream of a `CudaBackend`.
void* native_stream(Stream& stream);

}  // namespace tutti::cuda
#pragma GCC visibility pop
