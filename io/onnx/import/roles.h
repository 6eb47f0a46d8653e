#pragma once

#include "autograd/module.h"
#include "io/onnx/import/provenance.h"

namespace tutti::onnx_import {

/// What a float initialiser is for, as far as the nodes that read it tell.
struct Role {
  enum class Kind : uint8_t { weight, statistic, scalar, mask, setting };
  /// How the weight of a product lies.
  enum class Matrix : uint8_t { no, outputs_first, inputs_first };

  size_t initializer = 0;  ///< Its place in the graph's list.
  /// The initialiser's name. Where PyTorch's exporter has lost that, it is made from the node's.
  std::string name;
  Kind kind = Kind::weight;
  bool may_be_buffer = false;  ///< Of a weight: nothing in the file shows that it trained.
  Matrix matrix = Matrix::no;
  Initializer fresh;  ///< What PyTorch would start such a weight from.
};

/// For each float initialiser that is read, in their order.
std::vector<Role> roles_of(const OnnxModel& model);

/// A warning for each kind of thing that an exporter's optimisations have taken from the model.
Names signs_of_folding(const OnnxGraph& graph);

}  // namespace tutti::onnx_import
