#pragma once

// The body of an `op::Chain`: what core/compile/loops/chains.cpp makes, and bind_chain.cpp runs.

#include "core/graph/op.h"

namespace tutti {

/// Kernels that take the batch a chunk at a time (depth-first execution), so that what one writes
/// is still in the cache when the next reads it.
struct ChainBody {
  static constexpr int kWhole = -1;

  /// Where a kernel finds one operand or result.
  struct Port {
    size_t slot;     ///< Among the chain's operands, then its results, then its temporaries.
    int64_t offset;  ///< In bytes.
    /// The axis that is cut into chunks. A result that is `kWhole` is summed over them.
    int axis;
  };
  struct Link {
    Call call;  ///< For the whole batch.
    std::vector<Port> ports;
    bool runs_once = false;  ///< With the first chunk, which has all that it reads.
  };

  int64_t samples = 0;  ///< A divisor of every axis that is cut.
  int64_t chunk = 0;    ///< In samples.
  std::vector<Link> links;
  TensorTypes results;
  /// What nothing outside reads has room for one chunk only. These are its bytes a sample.
  std::vector<int64_t> temporaries;
  int64_t flops = 0;
};

}  // namespace tutti
