#pragma once

// Finds out what range of pixels a model takes, from what it does to them before its first layer.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

enum class InputScale : uint8_t {
  unknown,  ///< Its first steps, if it has any, do not tell.
  unit,     ///< It normalises 0 to 1 itself.
  levels,   ///< It scales 0 to 255 down, as Keras's `Rescaling` does, or subtracts their mean.
};

InputScale input_scale_of(const OnnxModel& model);

}  // namespace tutti::onnx_import
