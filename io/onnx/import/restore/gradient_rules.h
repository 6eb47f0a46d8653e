#pragma once

// Restores what only the backward pass shows, `detach()`, an embedding's `padding_idx` and a
// clamp's gradient at its bounds, from the dynamo exporter's notes.

#include <map>
#include <set>

#include "io/onnx/import/restore/restorer.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {

/// The graph as the exporter wrote it.
struct NotedGraph {
  const UseIndex& index;
  const std::map<const OnnxNode*, AtenCall>& calls;
  const std::set<std::string>& survivors;  ///< The values that it still has, each with its '%'.
};

/// One without a result if the node is null or has no notes.
const AtenCall& noted_call(const OnnxNode* node, const NotedGraph& noted);

void restore_gradient_rules(Restorer& restorer, OnnxNode& node, const NotedGraph& noted);

/// A `detach()` is gone from the notes if the step after it was removed or merged. The stack traces
/// then show more of them than the notes do, which is an obstacle. The restorer must have finished.
void find_unnoted_detaches(const Restorer& restorer);

/// The notes mark a block under `no_grad` as they do one under `autocast`, so a gradient that would
/// pass through either is an obstacle. The restorer must have finished.
void find_marked_blocks(const Restorer& restorer);

}  // namespace tutti::onnx_import
