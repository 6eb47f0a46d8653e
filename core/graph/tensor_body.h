#pragma once

// What a `Tensor` handle points to. It is kept out of tensor.h, which is a public header.

#include "core/graph/graph.h"

namespace tutti {

struct Tensor::Body {
  TensorType type;

  // Of data.
  Layout layout;
  Memory memory;
  Backend* backend = nullptr;

  // Of a traced value.
  uint64_t trace = 0;
  Value value;
};

}  // namespace tutti
