#pragma once

// The definition of each composite in simpler ops: its fallback on every back end, and its test
// oracle. Call them through `decompose`.

#include "core/op.h"

namespace tutti::composites {

Tensors define(const op::Moments& moments, const Tensors& in);
Tensors define(const op::BatchNorm& norm, const Tensors& in);
Tensors define(const op::LayerNorm& norm, const Tensors& in);
Tensors define(const op::Softmax& softmax, const Tensors& in);
Tensors define(const op::CrossEntropy& loss, const Tensors& in);

/// `dropout_rate` is of the probabilities. The op itself has none.
Tensors define(const op::Attention& attention, const Tensors& in, double dropout_rate = 0);
Tensors define(const op::AttentionGrad& grad, const Tensors& in);

Tensors define(const op::Recurrence& recurrence, const Tensors& in);
Tensors define(const op::RecurrenceGrad& grad, const Tensors& in);

}  // namespace tutti::composites
