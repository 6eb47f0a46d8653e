#pragma once

// Constant folding for ONNX import.

#include <map>
#include <optional>
#include <vector>

#include "core/graph/trace.h"

namespace tutti::onnx_import {

/// Computes values of the open trace while it is still being recorded. ONNX passes shapes and axes
/// as tensors, so all of that arithmetic is traced like any other, and folded here when asked for.
/// The compiler later drops the nodes that nothing reads.
class ConstantFolder {
 public:
  /// Given the data of the trace's inputs, it can also compute what depends on them.
  explicit ConstantFolder(std::optional<Tensors> arguments) : arguments_(std::move(arguments)) {}

  /// Whether a value depends on an input, a variable or a random draw.
  bool varies(const Tensor& tensor);
  bool can_fold(const Tensor& tensor) { return arguments_ || !varies(tensor); }
  /// Whether a value is constant, and so little work has been done that folding it is worth while.
  bool is_cheap(const Tensor& tensor);
  /// The value as row-major data. Throws an `Error` if that is too much work.
  Tensor fold(const Tensor& tensor);

 private:
  std::vector<int> unknown_ancestors(const Graph& graph, Value value);
  Graph extract(const Graph& graph, Value value);

  std::optional<Tensors> arguments_;
  std::vector<bool> varies_;  ///< For each node so far.
  std::map<Value, Tensor> folded_;
  int64_t work_ = 0;
};

}  // namespace tutti::onnx_import
