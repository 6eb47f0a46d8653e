#pragma once

// The backward rule (vector-Jacobian product) of each op, which `grad` applies node by node.

#include "core/graph/op.h"

namespace tutti {

/// Given a node's operands `x`, its results `y` and their gradients `dy`, the gradients of its
/// operands. An undefined or missing tensor stands for zero; at least one of `dy` is defined.
Tensors backward(const Op& op, const Tensors& x, const Tensors& y, const Tensors& dy);

}  // namespace tutti
