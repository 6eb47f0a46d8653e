#pragma once

// What `tutti init` reads from an ONNX model: the sizes of its ports, and where a new head goes.

#include <string>

#include "io/onnx/import/model.h"

namespace tutti {

int64_t size_or(const onnx_import::Port& port, size_t axis, int64_t otherwise);
/// Whether an input is [N, H, W, C], as a Keras model's is.
bool has_channels_last(const onnx_import::Port& port);
/// How many numbers it gives for a sample or a pixel, or 0 if the file does not say.
int64_t outputs_of(const onnx_import::OnnxGraph& graph);
/// What the last layer reads. Without one, it is the output before any softmax or sigmoid.
std::string features_of(const onnx_import::OnnxGraph& graph);

}  // namespace tutti
