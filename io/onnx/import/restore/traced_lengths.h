#pragma once

// The TorchScript exporter writes `len(x)` as the number that it was for the example, even along a
// dynamic axis. A loss that is divided by it is then a sum, and no longer a mean.

#include "io/onnx/import/restore/restore.h"

namespace tutti::onnx_import {

void find_traced_lengths(const OnnxGraph& graph, std::vector<Obstacle>& obstacles);

}  // namespace tutti::onnx_import
