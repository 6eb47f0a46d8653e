#pragma once

// The compiler's cost model: FLOP counts for reports, and rough running times for scheduling.

#include "core/graph/graph.h"

namespace tutti {

/// The floating-point operations of a matmul or a convolution, and 0 for any other node.
int64_t flops(const Graph& graph, const Node& node);

/// A node's rough running time, in units of one floating-point operation.
int64_t estimated_cost(const Graph& graph, const Node& node);

}  // namespace tutti
