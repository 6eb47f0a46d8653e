#pragma once

// tf2onnx drops an addition of zeros and leaves no trace of it, so a Keras layer that was never
// trained looks like one without a bias. Keras's layers have one by default.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

/// Puts back the biases, shifts and scales of untrained layers of Keras's own, and says so. An
/// untrained layer of any other kind is an obstacle.
void restore_keras_biases(Restorer& restorer);

}  // namespace tutti::onnx_import
