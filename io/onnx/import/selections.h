#pragma once

// Boolean indexing, as in `logits[mask]`, gives a number of rows that depends on the data, while a
// compiled step has fixed shapes. So every row stays, and a mask goes along with the value until a
// sum, a mean or a loss leaves the other rows out.

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {

struct Selection {
  Tensor kept;   ///< A boolean for each row.
  int axis = 0;  ///< Of the rows. It is 1 only in the result of `NonZero`.
  Shape listed;  ///< If the rows are the coordinates of all places in a shape, that shape.
};

/// Whether a node selects rows by a mask that is not known while tracing, or reads such rows.
bool meets_selection(const OnnxNode& node, const Scope& scope, ConstantFolder& folder);

/// Lowers such a node. Throws an `Error` if its result would depend on which rows are neighbours.
OnnxValues lower_selected(const Operator& row, const OnnxNode& node, const Scope& scope,
                          Interpreter& interpreter);

}  // namespace tutti::onnx_import
