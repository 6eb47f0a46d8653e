#pragma once

// Layers without parameters: activations, dropout, pooling, padding, upsampling and flattening.

#include <variant>

#include "autograd/module.h"
#include "core/ops/arrangement.h"
#include "core/ops/convolution.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A function without state, as a layer: `Lambda(relu)`.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

 private:
  Tensor forward(const Tensor& x) override { return function_(x); }

  std::function<Tensor(const Tensor&)> function_;
};

struct Dropout : Lambda {
  explicit Dropout(double probability);
};
/// Merges all axes but the first.
struct Flatten : Lambda {
  Flatten();
};
struct MaxPool : Lambda {
  explicit MaxPool(const PoolOptions& options);
};
struct AveragePool : Lambda {
  explicit AveragePool(const PoolOptions& options);
};
struct GlobalAveragePool : Lambda {
  GlobalAveragePool();
};
/// Extends the spatial axes of x [N, C, ...] with a number or with their own elements. `before` and
/// `after` hold a count for each of those axes, or one for all.
struct Padding : Lambda {
  Padding(const Shape& before, const Shape& after, std::variant<double, Border> filling = 0.0);
};
struct Upsample : Lambda {
  explicit Upsample(const Shape& factors, Interpolation interpolation = Interpolation::nearest);
};
struct Activation : Lambda {
  /// Takes one of `names()`.
  explicit Activation(std::string_view name);
  static std::vector<std::string> names();
};

}  // namespace tutti
#pragma GCC visibility pop
