#pragma once

#include "autograd/module.h"
#include "core/options/registry.h"

namespace tutti {

/// The choices for `model`. A network is built for the types of one sample's inputs.
Registry<Module, const TensorTypes&>& networks();

}  // namespace tutti
