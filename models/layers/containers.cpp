#include "models/layers/containers.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/elementwise.h"

namespace tutti {

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (const std::unique_ptr<Module>& layer : children()) y = (*layer)(y);
  return y;
}

Tensor Residual::forward(const Tensor& x) {
  const Tensor y = Sequential::forward(x);
  if (y.shape() != x.shape()) {
    refuse("residual", fmt::format("its layers turn {} into {}, so the two cannot be added",
                                   to_string(x.shape()), to_string(y.shape())));
  }
  return x + y;
}

}  // namespace tutti
