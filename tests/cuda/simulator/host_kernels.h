#pragma once

#include <map>

#include "core/backends/cuda/kernels/source.h"

struct HostBlock;

namespace tutti::cuda {

/// Runs the sources that NVRTC would get on the host: compiled by the C++ compiler, with a fiber
/// for each thread. A warp runs alone until it meets a barrier, shared memory starts each block as
/// NaNs, and a misaligned access traps.
class HostKernels {
 public:
  /// May change the prelude and the kernels before they are compiled, to plant a fault.
  using Tamper = std::function<std::string(std::string)>;

  explicit HostKernels(Tamper tamper) : tamper_(std::move(tamper)) {}

  void add(const KernelSource& source) { sources_.emplace(source.name, source.text); }
  /// The text of each kernel, by name.
  const std::map<std::string, std::string>& sources() const { return sources_; }

  /// A kernel that has not run yet is compiled with all others like it, so add many first.
  void run(const std::string& name, int64_t blocks, std::span<void*> arguments, bool in_reverse);

 private:
  struct Entry {
    std::shared_ptr<void> library;
    HostBlock* block;
    bool (*call)(void** arguments, size_t count);
  };

  void compile_new_kernels();

  Tamper tamper_;
  std::map<std::string, std::string> sources_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tutti::cuda
