#pragma once

// Runs an `op::Chain` as a loop over its chunks.

#include <functional>

#include "core/graph/op.h"

namespace tutti {

/// `bind` gives the kernel of one link for one chunk. The chain runs on the host.
Kernel bind_chain(const Call& call, const std::function<Kernel(const Call&)>& bind);

}  // namespace tutti
