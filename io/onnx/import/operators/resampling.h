#pragma once

// Lets resampling.cpp list the lowering that resize.cpp defines.

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {

/// Lowers Resize and Upsample.
Tensor resize(NodeView& node);

}  // namespace tutti::onnx_import
