#pragma once

// Turns an initialiser into a tensor of which any range can be made alone. Random numbers are
// counter-based, so a rank's shard has the values that the whole would have there.

#include "autograd/module.h"

namespace tutti {

/// The value depends on the seed and the name alone.
LazyTensor initial_value(const Initializer& initializer, const TensorType& type,
                         const std::string& name, int64_t seed);

}  // namespace tutti
