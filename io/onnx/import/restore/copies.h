#pragma once

// Tells from the values of a folded tensor whether an element of a parameter is in it twice. Such
// copies would drift apart in training.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

/// Whether more of its values repeat than do by chance. Zeros and ones are not counted.
bool has_copies(const LazyTensor& data);
/// Whether more of their values are the same than are by chance.
bool share_values(const LazyTensor& a, const LazyTensor& b);

}  // namespace tutti::onnx_import
