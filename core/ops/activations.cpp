#include "core/ops/activations.h"

#include <cmath>
#include <numbers>

#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"

namespace tutti {

Tensor relu6(const Tensor& x) { return where(x >= 6, 6, relu(x)); }
Tensor leaky_relu(const Tensor& x, double slope) { return where(x > 0, x, x * slope); }
Tensor silu(const Tensor& x) { return x * sigmoid(x); }
Tensor selu(const Tensor& x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }
Tensor mish(const Tensor& x) { return x * tanh(softplus(x)); }
Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }
Tensor hard_sigmoid(const Tensor& x) { return relu6(x + 3) * (1.0 / 6); }
Tensor hard_swish(const Tensor& x) { return x * hard_sigmoid(x); }
Tensor prelu(const Tensor& x, const Tensor& slopes) { return where(x > 0, x, x * slopes); }
Tensor crelu(const Tensor& x, int axis) { return concat({relu(x), relu(-x)}, axis); }
Tensor gelu(const Tensor& x) { return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))); }

Tensor elu(const Tensor& x, double alpha) {
  // An overflow in the branch not taken would still turn the gradient into NaN.
  const Tensor positive = x > 0;
  return where(positive, x, alpha * (exp(where(positive, 0, x)) - 1));
}

Tensor gelu_tanh(const Tensor& x) {
  const double gain = std::sqrt(2 / std::numbers::pi);
  return x * 0.5 * (1 + tanh(gain * (x + (0.044715 * x * x * x))));
}

}  // namespace tutti
