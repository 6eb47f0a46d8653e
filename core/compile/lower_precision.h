#pragma once

#include "core/trace.h"

namespace tutti {

/// Mixed precision: the same function, with its float32 products and convolutions done in a 16-bit
/// type. Arguments, variables and results keep their types, and all other arithmetic stays float32.
///
/// An activation that a product reads is kept in 16 bits for all its readers, which halves its
/// memory. Any other value, such as a transformer's residual stream, keeps its full precision.
/// The function is traced in an open trace, so it must take every traced value as an argument.
Tensors with_lower_precision(DType narrow, const Function& function, const Tensors& arguments);

}  // namespace tutti
