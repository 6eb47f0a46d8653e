#pragma once

// Layers compute, name their state and initialise it as PyTorch's of the same name do.

#include "autograd/module.h"
#include "core/ops/convolution.h"

namespace tutti {

enum class Bias : bool { no, yes };

class Linear : public Module {
 public:
  Linear(int64_t inputs, int64_t outputs, Bias bias = Bias::yes);

 private:
  Tensor forward(const Tensor& x) override;

  Variable weight_;
  Variable bias_;
};

class Conv2d : public Module {
 public:
  /// `size` is the window's height and width, or one number for both.
  Conv2d(int64_t inputs, int64_t outputs, Shape size, ConvOptions options = {},
         Bias bias = Bias::yes);

 private:
  Tensor forward(const Tensor& x) override;

  ConvOptions options_;
  Variable weight_;
  Variable bias_;
};

/// For x [N, C, ...] of any rank. In training it normalises by the statistics of the rank's own
/// micro-batch, or of the `GlobalBatch`, and keeps their running average for inference.
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t channels, double momentum = 0.1, double epsilon = 1e-5);

 private:
  Tensor forward(const Tensor& x) override;

  double momentum_;
  double epsilon_;
  Variable weight_;
  Variable bias_;
  Variable running_mean_;
  Variable running_variance_;
};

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
struct Activation : Lambda {
  /// Takes one of `names()`.
  explicit Activation(std::string_view name);
  static std::vector<std::string> names();
};

/// Applies its layers in turn. They are named "0", "1" and so on.
class Sequential : public Module {
 public:
  template <typename Layer, typename... Arguments>
  Layer& append(Arguments&&... arguments) {
    return add<Layer>(std::to_string(children().size()), std::forward<Arguments>(arguments)...);
  }

 protected:
  Tensor forward(const Tensor& x) override;
};

}  // namespace tutti
