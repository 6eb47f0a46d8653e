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

/// Whether TensorFlow has named a tensor so, as it does what Python gave to the op as a value.
bool is_operand_of_op(const std::string& name);
/// Whether adding it subtracts the colours' means from levels, which no bias comes near.
bool is_mean_pixel(const LazyTensor& data);
/// Whether it is by the step that a Keras cell takes before its loop, only to learn a shape.
bool is_trial_step(const Use& use, const UseIndex& index);
/// Whether it has three significant digits at most, as a number that somebody chose has.
bool is_round(double number);
/// Whether a single number that tf2onnx adds is a literal, such as the 3 of `hard_swish`, and not
/// the bias of a layer with one output. It names both after its own optimiser.
bool is_added_literal(const Use& use, const LazyTensor& data, const UseIndex& index);

}  // namespace tutti::onnx_import
