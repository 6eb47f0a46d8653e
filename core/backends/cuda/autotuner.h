#pragma once

// Autotuning, as `cudnn.benchmark` does it: times the first plans that cuBLASLt and cuDNN suggest
// for a problem, and takes the fastest.

#include <map>

#include "core/backends/cuda/disk_cache.h"
#include "core/backends/cuda/driver.h"

namespace tutti::cuda {

class Autotuner {
 public:
  Autotuner(Driver& driver, DiskCache cache) : driver_(driver), cache_(std::move(cache)) {}

  /// While this is set, a new problem is timed on that stream, unless the cache knows its plan.
  /// Otherwise it gets the library's first suggestion.
  void* timing_stream = nullptr;

  std::optional<LibraryKernel> bind(const Gemm& gemm, const Call& call);
  std::optional<LibraryKernel> bind(const Convolution& convolution, const Call& call);

  /// The plan of each problem that has been tuned, as text for `adopt`.
  std::string choices() const;
  void adopt(const std::string& choices);

 private:
  using Plans = std::function<std::optional<LibraryKernel>(int plan)>;

  std::optional<LibraryKernel> choose(const std::string& problem, const Call& call,
                                      const Plans& plans);
  int fastest(const Call& call, const Plans& plans) const;

  Driver& driver_;
  DiskCache cache_;
  std::map<std::string, int> choices_;
};

}  // namespace tutti::cuda
