#pragma once

// Tells parameters from buffers in a file that marks neither, by the names and uses of its tensors.

#include "io/onnx/import/provenance.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {

/// What a stored tensor was in the exported model.
enum class Finding : uint8_t { parameter, constant, undecided };

/// For a tensor that is neither a mask nor a running statistic, and has uses.
Finding infer_finding(const Stored& stored, const Uses& uses, const UseIndex& index,
                      Exporter exporter);

/// Whether the TorchScript exporter has made up a convolution's bias, as it does for a batch norm.
bool has_folded_bias(const OnnxNode& convolution);

/// Whether nothing suggests that a tensor of zeros and ones was a parameter.
bool is_plain_mask(const Stored& stored, Exporter exporter);

}  // namespace tutti::onnx_import
