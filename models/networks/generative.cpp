#include "models/networks/generative.h"

#include "core/ops/ops.h"

namespace tutti {

Tensor VariationalAutoencoder::generate(const Tensor& codes) const {
  return sigmoid(decode(codes));
}

Tensors VariationalAutoencoder::forward_all(const Tensors& inputs) {
  const Tensor code = encode(inputs.at(0)).mean;
  return {generate(code), code};
}

}  // namespace tutti
