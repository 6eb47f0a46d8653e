#pragma once

// The arithmetic of the collectives that sum, for the communicators that do it on the host.

#include <cstddef>

#include "core/base/dtype.h"

namespace tutti {

/// The sum may alias either operand. Integers wrap.
void add_arrays(DType dtype, std::byte* sum, const std::byte* a, const std::byte* b, size_t bytes);

}  // namespace tutti
