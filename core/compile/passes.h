#pragma once

// The graph-to-graph passes, in the order in which `optimise` runs them.

#include <optional>
#include "core/compile/options.h"
#include "core/graph/graph.h"

namespace tutti {

Graph optimise(Graph graph, const Backend& backend, const CompileOptions& options);

/// Makes one `LinearCrossEntropy` of a matmul with a large vocabulary, its loss and their
/// gradients.
Graph fuse_output_layers(Graph graph);

/// Replaces what the back end has no kernel for: composites by their definitions, and ops on
/// 16-bit floats by the same op in float32 between casts. Then lets the back end lower the rest.
Graph decompose_unsupported(Graph graph, const Backend& backend, bool composite_kernels);

/// Constant folding, common subexpression elimination (CSE), merging chains of views, and dropping
/// no-ops.
Graph simplify(const Graph& graph);

/// Moves what is added to a matmul into its `Epilogue`, and an upcast of a scatter's updates into
/// the scatter, if the back end agrees.
Graph absorb_epilogues(const Graph& graph, const Backend& backend);

/// Drops the outputs of a `Scan` that nothing reads, and hoists its loop-invariant work.
Graph specialise_scans(Graph graph);

/// Activation checkpointing: backward recomputes what it needs of forward. See
/// `CompileOptions::recompute_segments`.
Graph recompute(const Graph& graph, int segments);
/// The same for only the activations that elementwise ops make from values which backward keeps.
Graph recompute_elementwise(const Graph& graph);

/// See `CompileOptions::streams_weights`.
Graph stream_weights(const Graph& graph, int64_t kept_bytes);

/// Decodes a weight with an `EncodedStorage` anew for each use, and inside a matmul if it can.
Graph decode_weights(Graph graph, const Backend& backend);

/// FSDP: all-gathers sharded variables where they are read. Nothing if the program has no shards to
/// gather. Otherwise the nodes are in their final order.
std::optional<Graph> gather_shards(const Graph& graph, const CompileOptions& options);

/// For `gather_shards`, in place of `schedule`: overlaps communication in bounded memory.
Graph pace_call_outs(Graph graph);

/// Gives every value a layout, and inserts a copy wherever a kernel or a reshape needs another.
/// Afterwards each output and each update fills a row-major buffer of its own.
Graph assign_layouts(const Graph& graph, const Backend& backend, bool inherit);

/// Lets kernels write the parts of a concatenation straight into it.
Graph assign_slots(Graph graph, const Backend& backend);

/// Kernel fusion: gathers maps and reductions into `Fused` loops, which store as little as they
/// can.
Graph fuse(const Graph& graph, const Backend& backend);

/// Orders the nodes so that communication overlaps computation.
Graph schedule(Graph graph);

/// Cuts each loop of over so many bytes that sums over the batch into one that ends with its sums,
/// which can join a `Chain`, and a small one for what follows from them.
Graph split_batch_reductions(const Graph& graph, int64_t least_bytes);

/// Gathers consecutive kernels on activations that exceed the caches into `Chain`s.
Graph chain_kernels(const Graph& graph, const Chunking& chunking);

/// Horizontal fusion: gathers small independent loops into `FusedGroup`s.
Graph group_loops(const Graph& graph);

}  // namespace tutti
