#pragma once

// Tells a model that takes an image's levels as they are stored from one that takes 0 to 1.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

/// Whether a graph begins by scaling levels of 0 to 255 down, as Keras's `Rescaling` does, or by
/// subtracting their mean.
bool rescales_levels(const OnnxGraph& graph);
/// Whether its first step with an image's values shifts or scales each channel.
bool begins_by_normalizing(const OnnxGraph& graph);

}  // namespace tutti::onnx_import
