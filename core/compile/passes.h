#pragma once

// The graph-to-graph passes, in the order in which `Program` runs them.

#include "core/graph/graph.h"

namespace tutti {

/// Replaces what the back end has no kernel for: composites by their definitions, and ops on
/// 16-bit floats by the same op in float32 between casts.
Graph decompose_unsupported(Graph graph, const Backend& backend, bool composite_kernels);

/// Constant folding, common subexpression elimination (CSE), merging chains of views, and dropping
/// no-ops.
Graph simplify(const Graph& graph);

/// Moves the bias after a matmul into its `Epilogue`, if the back end agrees.
Graph absorb_epilogues(const Graph& graph, const Backend& backend);

/// Lets matmuls of a few rows share one copy of a right operand, packed into the back end's panels.
Graph pack_shared_operands(Graph graph, const Backend& backend);

/// Activation checkpointing: backward recomputes what it needs of forward. See
/// `CompileOptions::recompute_segments`.
Graph recompute(const Graph& graph, int segments);

/// Gives every value a layout, and inserts a copy wherever a kernel or a reshape needs another.
/// Afterwards each output and each update fills a row-major buffer of its own.
Graph assign_layouts(const Graph& graph, const Backend& backend, bool inherit);

/// Kernel fusion: gathers maps and reductions into `Fused` loops.
Graph fuse(const Graph& graph, const Backend& backend);

/// Orders the nodes so that communication overlaps computation.
Graph schedule(Graph graph);

}  // namespace tutti
