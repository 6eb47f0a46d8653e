#include "core/compile/passes.h"

#include "core/compile/rewrite.h"

namespace tutti {

Graph optimise(Graph graph, const Backend& backend, const CompileOptions& options) {
  graph = without_dead_nodes(std::move(graph));
  if (options.fuse && options.simplify) graph = fuse_output_layers(std::move(graph));
  graph = decompose_unsupported(std::move(graph), backend, options.composite_kernels);
  if (options.simplify) graph = simplify(graph);
  if (options.fuse) graph = specialise_scans(absorb_epilogues(graph, backend));
  if (options.recompute_segments != 1) {
    graph = recompute(without_dead_nodes(std::move(graph)), options.recompute_segments);
  } else if (options.fuse && options.reuse_memory && backend.is_host()) {
    // A CPU's caches hide the further pass. A GPU's step is bound by its bandwidth.
    graph = recompute_elementwise(without_dead_nodes(std::move(graph)));
  }
  graph = without_dead_nodes(std::move(graph));

  // These come after all that could merge equal nodes, and leave call-outs where they belong.
  if (options.streams_weights) graph = stream_weights(graph, options.kept_weight_bytes);
  graph = decode_weights(std::move(graph), backend);
  const std::optional<Graph> gathered = gather_shards(graph, options);

  graph = assign_layouts(gathered ? *gathered : graph, backend, options.inherit_layouts);
  if (options.inherit_layouts && options.reuse_memory)
    graph = assign_slots(std::move(graph), backend);
  if (options.fuse) graph = fuse(graph, backend);
  if (options.overlap && !gathered && !options.streams_weights) graph = schedule(std::move(graph));
  if (const std::optional<Chunking> chunking = backend.chunking(); chunking && options.fuse)
    graph = chain_kernels(split_batch_reductions(graph, chunking->bytes), *chunking);
  return options.fuse && backend.groups_loops() ? group_loops(graph) : graph;
}

}  // namespace tutti
