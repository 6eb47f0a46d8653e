#pragma once

// The model zoo: registries of the networks and layers that a config can name.

#include "autograd/module.h"
#include "core/options/registry.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The choices for `model`. A network is built for the types of one sample's inputs.
Registry<Module, const TensorTypes&>& networks();

/// The layers that the model `sequential` can list. Each is built for the type of one sample of its
/// input.
Registry<Module, const TensorType&>& layers();

}  // namespace tutti
#pragma GCC visibility pop
