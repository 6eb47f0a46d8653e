#pragma once

// A new head for transfer learning: the model is cut after one of its modules, whose output is
// pooled and goes through a fresh linear layer. An ONNX model does the same as an edit of its
// graph, in io/onnx/import/edits.cpp, since that graph is what it exports.

#include "autograd/module.h"
#include "core/options/option.h"

namespace tutti {

/// The section `head` of `model`.
Option head_options();

/// Takes the types of one sample's inputs, and the token that pads them, if any. The state beyond
/// the cut is dropped, and head.weight and head.bias are added.
std::unique_ptr<Module> with_head(std::unique_ptr<Module> model, const Setting& head,
                                  const TensorTypes& samples, std::optional<int64_t> padding);

}  // namespace tutti
