#pragma once

// The core of ONNX export: translates each of tutti's ops into ONNX operators.

#include <string>
#include <vector>

#include "io/onnx/export/batched_graph.h"
#include "io/onnx/format/builder.h"

namespace tutti {

/// Whether opset 17 has an operator that gives what the composite does.
bool has_onnx_operator(const Op& composite);

/// Adds the graph's nodes to a model that has its inputs, under the given names, already. Returns
/// the names of the graph's outputs.
OnnxBuilder::Names translate(const BatchedGraph& graph, const OnnxBuilder::Names& inputs,
                             OnnxBuilder& model);

}  // namespace tutti
