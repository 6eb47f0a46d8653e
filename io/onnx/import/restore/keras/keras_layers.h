#pragma once

// What the names that tf2onnx gives to nodes tell of their Keras layers.

#include <regex>

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

bool is_named(const OnnxNode& node, const std::regex& pattern);
/// The scope of a node's layer, without those that TensorFlow's own functions open within it.
std::string own_scope(const OnnxNode& node);
/// An op that the model calls itself, or within a `Lambda`, has no variables. Layers that no model
/// encloses have scopes as short, so there `hint` must show one.
bool is_layers_scope(const std::string& scope, const std::string& hint);

/// Whether a bias or a scale has moved from its first values.
bool is_learnt(const LazyTensor& vector);
/// Adds a parameter that is all one number, and returns its name.
std::string store_filled(Restorer& restorer, const std::string& name, const TensorType& type,
                         double value);

}  // namespace tutti::onnx_import
