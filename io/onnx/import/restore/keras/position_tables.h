#pragma once

// tf2onnx folds `Embedding(...)(arange(n))` into a tensor, and names it after the layer's lookup.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

/// Marks as a parameter each such tensor that can stand for its layer's variable.
void find_position_tables(Restorer& restorer);

}  // namespace tutti::onnx_import
