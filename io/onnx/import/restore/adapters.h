#pragma once

// PyTorch's exporters do not record `requires_grad`, but the names in a model from PEFT show what
// that has frozen.

#include "io/onnx/import/restore/roles.h"

namespace tutti::onnx_import {

/// Adds PEFT's base model to what is frozen, or to the obstacles if its extent is not known.
/// `head` has the weights that the job has added.
void freeze_base_of_adapters(const OnnxGraph& graph, const std::vector<Role>& roles,
                             const Names& head, Restoration& restoration);

}  // namespace tutti::onnx_import
