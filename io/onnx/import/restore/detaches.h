#pragma once

// The dynamo exporter's optimiser removes `detach()`, and then merges calls that differed only in
// that. This stops the gradient again where the notes tell how, and is an obstacle elsewhere.

#include "io/onnx/import/restore/gradient_rules.h"

namespace tutti::onnx_import {

void restore_lost_detach(Restorer& restorer, OnnxNode& node, const NotedGraph& noted);

/// A `detach()` is gone from the notes if the step after it was removed or merged. The stack traces
/// then show more of them than the notes do, which is an obstacle. The restorer must have finished.
void find_unnoted_detaches(const Restorer& restorer);

/// The notes mark a block under `no_grad` as they do one under `autocast`, so a gradient that would
/// pass through either is an obstacle. The restorer must have finished.
void find_marked_blocks(const Restorer& restorer);

}  // namespace tutti::onnx_import
