#pragma once

// Automatic mixed precision (AMP) in float16 or bfloat16: what `torch.autocast` does, as a graph
// rewrite.

#include "core/graph/trace.h"

namespace tutti {

/// Mixed precision: the same function, with its float32 matmuls and convolutions done in a 16-bit
/// type. Arguments, variables and results keep their types, and all other arithmetic stays float32.
///
/// Activations between layers are kept in 16 bits, a transformer's residual stream among them. What
/// has the data as a term, or reaches a loss directly, keeps its digits, as a coordinate that a
/// layer only corrects must. The function is traced in an open trace, so it must take every traced
/// value as an argument.
Tensors with_lower_precision(DType low_precision, const Function& function,
                             const Tensors& arguments);

/// The same function, whose matmuls and convolutions may each round their operands where that is
/// faster. All values stay float32.
Tensors with_rounded_operands(const Function& function, const Tensors& arguments);

}  // namespace tutti
