#pragma once

// Restores what only training shows, such as an embedding's `padding_idx`, a clamp's gradient at
// its bounds and the dropout in attention, from the dynamo exporter's notes.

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

}  // namespace tutti::onnx_import
