#pragma once

// The CUDA back end: cuBLASLt for matmuls, cuDNN for convolutions and attention, generated kernels
// for the rest, and CUDA graphs to replay them. It reaches the GPU only through driver.h.

#include <map>

#include "core/backends/cuda/driver.h"
#include "core/backends/gpu.h"

namespace tutti::cuda {

struct Fault;

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<Driver> driver, const CudaOptions& options);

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
  bool fuses(const Call& /*call*/) const override { return true; }
  /// cuBLASLt's ReLU is left out of epilogues, since max(x, 0) may turn a NaN into 0.
  bool absorbs(const Call& call) const override { return is_gemm(call); }
  void choose_layouts(Call& call) const override;
  Kernel bind(const Call& call) override;

  void open_range(const std::string& name) override { driver_->open_range(name); }
  void close_range() override { driver_->close_range(); }

  bool captures() const override { return true; }
  std::function<void()> capture(const std::function<void()>& enqueue) override;

 private:
  struct LibraryEntry;
  static const LibraryEntry* library_entry(const Call& call);
  /// Whether cuDNN takes an attention with the layouts that `keeps_views` chooses.
  bool has_plan(Call call, bool keeps_views) const;
  Kernel generated_kernel(const Call& call);

  std::shared_ptr<Driver> driver_;
  CudaOptions options_;
  std::shared_ptr<Fault> fault_;
  std::unique_ptr<Stream> stream_;
  std::map<std::string, Handle> kernels_;  ///< By name.
  mutable std::map<Gemm, std::optional<LibraryKernel>> gemms_;
  mutable std::map<Convolution, std::optional<LibraryKernel>> convolutions_;
  /// Only building a plan tells whether there is one, so asking fills this too.
  mutable std::map<Attention, std::optional<LibraryKernel>> attentions_;
};

/// The driver's own handle, a cudaStream_t, for a stream of a `CudaBackend`.
void* native_stream(Stream& stream);

}  // namespace tutti::cuda
