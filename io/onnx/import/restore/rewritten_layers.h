#pragma once

// The dynamo exporter's optimiser builds a layer anew when it drops a bias of zeros, or fuses a
// batch norm or padding into it, and some versions leave the new node without notes. This works out
// the calls of such layers from the graph signature, which still lists every parameter.

#include <set>

#include "io/onnx/import/provenance.h"

namespace tutti::onnx_import {

struct RewrittenLayers {
  std::map<const OnnxNode*, AtenCall> calls;  ///< As their notes would have read.
  /// A layer that may have had other parameters than its call names, if there is one.
  const OnnxNode* doubtful = nullptr;
  bool hide_batch_norm = false;
};

/// Cross-attention splits its packed projections. The exporter splits equal ones only once, in a
/// node without notes, so this gives each module that reads the pieces a Split of its own.
void separate_splits(OnnxGraph& graph, const Provenance& provenance);

/// `mentioned` has the names of the tensors of which the file has a trace besides the signature.
RewrittenLayers find_rewritten_layers(const OnnxGraph& graph, const Provenance& provenance,
                                      const std::set<std::string>& mentioned);

/// Whether a node is a layer without notes that gives the result of a batch norm.
bool hides_batch_norm(const OnnxNode& node, const OnnxGraph& graph, const Provenance& provenance);

}  // namespace tutti::onnx_import
