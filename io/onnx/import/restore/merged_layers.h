#pragma once

// The dynamo exporter's optimiser keeps one node of all that compute the same, as two fresh layer
// norms of one tensor do. The others' parameters remain only in the signature, where they look like
// unused ones. The calls that read the kept result still name the results that they had.

#include "io/onnx/import/restore/gradient_rules.h"

namespace tutti::onnx_import {

struct MergedLayer {
  std::string result;  ///< The value that stands for several.
  std::string kept;    ///< A parameter that it depends on.
  std::string lost;    ///< One that may have been in its place.
};

/// `unplaced` names the parameters of which the graph has no trace.
std::vector<MergedLayer> find_merged_layers(const OnnxGraph& graph, const NotedGraph& noted,
                                            const Provenance& provenance, const Names& unplaced);

}  // namespace tutti::onnx_import
