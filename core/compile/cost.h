#pragma once

// The compiler's cost model: FLOP counts for reports, and rough running times for scheduling.

#include "core/graph/backend.h"
#include "core/graph/graph.h"

namespace tutti {

/// The floating-point operations of a matmul or a convolution, and 0 for any other node.
int64_t flops(const Graph& graph, const Node& node);

/// A node's rough running time, in units of one floating-point operation.
int64_t estimated_cost(const Graph& graph, const Node& node);

/// What a kernel reads and writes, with each operand once.
int64_t bytes_moved(const Call& call);

/// Roughly how many additions take as long as the op, in a loop.
int64_t cost_of(ScalarOp scalar);
/// The same for moving a byte to or from memory. The CPU interprets its loops.
inline int64_t cost_of_byte(const Backend& backend) { return backend.is_host() ? 2 : 8; }

/// Whether the op takes long or communicates, so that no loop moves past it without need.
bool is_barrier(const Op& op);
/// Whether a GPU runs the op as a kernel that tutti generates, and not as a library's.
bool is_generated(const Op& op);

}  // namespace tutti
