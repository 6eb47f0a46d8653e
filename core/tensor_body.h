#pragma once

#include "core/graph.h"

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
