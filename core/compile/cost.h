#pragma once

// The compiler's cost model: FLOP counts for reports, and rough running times for scheduling.

#include "core/graph/graph.h"

namespace tutti {

/// The floating-point operations of a matmul or a convolution, and 0 for any other node.
int64_t flops(const Graph& graph, const Node& node);

/// A node's rough running time, in units of one floating-point operation.
int64_t estimated_cost(const Graph& graph, const Node& node);

/// What a node reads and writes, with each operand once. Layouts must be assigned.
int64_t bytes_moved(const Graph& graph, const Node& node);
/// Whether a GPU runs the op as a kernel that tutti generates, and not as a library's.
bool is_generated(const Op& op);

}  // namespace tutti
