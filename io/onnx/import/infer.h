#pragma once

// Inference on an ONNX model as it is, for `tutti infer`. To train one, see
// io/onnx/imported_model.h.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

/// Of random operators. Their numbers would be tutti's, and no other runtime's.
enum class Draws : bool { refused, allowed };

/// Runs a model once, in the types that it declares, on host tensors in the order of its inputs.
/// Unlike in training, its shapes and conditions may depend on the data. Whatever is wrong with the
/// model or the inputs is an `InputError`.
Tensors infer(const OnnxModel& model, const Tensors& inputs, Backend& backend,
              Draws draws = Draws::refused);

/// Throws an `InputError` for an operator, an input or an output that `infer` would refuse.
void require_runnable(const OnnxModel& model);

}  // namespace tutti::onnx_import
