#pragma once

// Decides which of a file's float initialisers train, and how each would start afresh.

#include "autograd/module.h"
#include "io/onnx/import/restore/restore.h"

namespace tutti::onnx_import {

/// What a float initialiser is for.
struct Role {
  enum class Kind : uint8_t { weight, statistic, scalar, mask, setting };

  size_t initializer = 0;  ///< Its place in the graph's list.
  /// The initialiser's name. Where PyTorch's exporter has lost that, it is made from the node's.
  std::string name;
  Kind kind = Kind::weight;
  bool may_be_buffer = false;  ///< Of a weight: nothing in the file shows whether it trained.
  WeightLayout layout = WeightLayout::none;
  Initializer fresh;  ///< What PyTorch would start such a weight from.
};

/// For each float initialiser that is read, in their order. Without a `restoration` the file is
/// taken verbatim: whatever looks like a weight is one, unless it is marked as a buffer.
std::vector<Role> roles_of(const OnnxModel& model, const Restoration* restoration);

}  // namespace tutti::onnx_import
