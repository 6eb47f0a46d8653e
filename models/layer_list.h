#pragma once

#include "core/options/registry.h"
#include "models/layers/containers.h"

namespace tutti {

/// The layers that a config can list. Each is built for the type of one sample of its input.
Registry<Module, const TensorType&>& layers();

/// Declares a list of them.
Option layer_list(std::string name, std::string help);

/// Builds each layer of such a list for what the one before it gives. Rejects the first that does
/// not fit.
void append_layers(Sequential& to, const Setting& list, TensorType sample);

}  // namespace tutti
