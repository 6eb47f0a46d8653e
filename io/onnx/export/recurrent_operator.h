#pragma once

// Exports a recurrent layer as one ONNX node, so that the sequence length stays dynamic.

#include "core/base/cell.h"
#include "io/onnx/format/builder.h"

namespace tutti {

/// Adds ONNX's RNN, GRU or LSTM for the operands of an `op::Recurrence`. Returns the states, and an
/// LSTM's last cell.
OnnxBuilder::Names add_recurrent_operator(OnnxBuilder& model, Cell cell, int64_t units,
                                          const OnnxBuilder::Names& operands);

}  // namespace tutti
