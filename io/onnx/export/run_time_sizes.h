#pragma once

// Turns the symbolic sizes of batched_graph.h into ONNX shape arithmetic.

#include "io/onnx/export/batched_graph.h"
#include "io/onnx/format/builder.h"

namespace tutti {

/// Adds the nodes that compute sizes from the shape of a model's first input.
class RunTimeSizes {
 public:
  RunTimeSizes(const BatchedGraph& graph, const OnnxBuilder::Names& inputs, OnnxBuilder& model)
      : graph_(graph), inputs_(inputs), model_(model) {}

  /// An int64 vector, which is a constant if all the sizes are fixed.
  std::string vector(const std::vector<BatchedSize>& sizes);
  /// An int64 without axes.
  std::string scalar(const BatchedSize& size);

 private:
  /// An int64[1].
  std::string measured(const BatchedSize::Term& term);

  const BatchedGraph& graph_;
  const OnnxBuilder::Names& inputs_;
  OnnxBuilder& model_;
  std::map<BatchedSize::Term, std::string> measured_;  ///< Once they are needed.
};

}  // namespace tutti
