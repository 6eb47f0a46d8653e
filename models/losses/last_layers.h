#pragma once

// Tells which axis of an output may hold its classes, by where the last layer leaves its features.

#include "autograd/layer_axes.h"
#include "models/losses/loss.h"

namespace tutti {

inline bool is_map(const Op& op, ScalarOp scalar) {
  return is<op::Map>(op) && std::get<op::Map>(op).scalar == scalar;
}

OutputForm::Features features_of(const Graph& graph, Value output);

}  // namespace tutti
