#pragma once

// The normalisation layers: batch norm, layer norm, RMSNorm, group norm and instance norm.

#include <limits>

#include "models/layers/linear.h"

#pragma GCC visibility push(default)
namespace tutti {

/// For x [N, C, ...] of any rank. In training it normalises by the statistics of the rank's own
/// micro-batch, or of the `GlobalBatch`, and keeps their running average for inference. With its
/// parameters frozen, it keeps to those averages in training too.
class BatchNorm : public Affine {
 public:
  explicit BatchNorm(int64_t channels, double momentum = 0.1, double epsilon = 1e-5,
                     const Initializer& scale = init::constant(1));

 private:
  /// A second input, of bools that broadcast over the channels, marks the places that count.
  Tensors forward_all(const Tensors& inputs) override;

  double momentum_;
  double epsilon_;
  Variable running_mean_;
  Variable running_variance_;
};

/// Over the last axes of x, which have the given shape.
class LayerNorm : public Affine {
 public:
  explicit LayerNorm(const Shape& shape, double epsilon = 1e-5, Bias bias = Bias::yes);

 private:
  Tensor forward(const Tensor& x) override;

  double epsilon_;
};

class RmsNorm : public Affine {
 public:
  static constexpr double kEpsilon = std::numeric_limits<float>::epsilon();

  explicit RmsNorm(const Shape& shape, double epsilon = kEpsilon);

 private:
  Tensor forward(const Tensor& x) override;

  double epsilon_;
};

/// With a group for each channel, this is an instance norm that has a scale and a bias.
class GroupNorm : public Affine {
 public:
  GroupNorm(int64_t groups, int64_t channels, double epsilon = 1e-5);

 private:
  Tensor forward(const Tensor& x) override;

  int64_t groups_;
  double epsilon_;
};

class InstanceNorm : public Module {
 public:
  explicit InstanceNorm(double epsilon = 1e-5) : epsilon_(epsilon) {}

 private:
  Tensor forward(const Tensor& x) override;

  double epsilon_;
};

}  // namespace tutti
#pragma GCC visibility pop
