#pragma once

// PyTorch's older exporter folds `embedding(arange(n))` at a fixed length into a nameless tensor,
// as it does a slice of a buffer of sinusoids, and tf2onnx does likewise. Their values tell the two
// apart.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

/// Marks as a parameter each folded table of positions that is plainly a learnt one.
void find_position_tables(Restorer& restorer);

}  // namespace tutti::onnx_import
