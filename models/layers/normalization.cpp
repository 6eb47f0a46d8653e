#include "models/layers/normalization.h"

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/ops/running_statistics.h"

namespace tutti {
namespace {

Initial identity() { return {init::constant(1), init::constant(0)}; }

}  // namespace

BatchNorm::BatchNorm(int64_t channels, double momentum, double epsilon, const Initializer& scale)
    : Affine({channels}, {channels}, Bias::yes, {scale, init::constant(0)}),
      momentum_(momentum),
      epsilon_(epsilon),
      running_mean_(buffer("running_mean", {DType::float32, {channels}}, init::constant(0),
                           Sharing::averaged)),
      running_variance_(
          buffer("running_var", running_mean_.type(), init::constant(1), Sharing::averaged)) {}

Tensors BatchNorm::forward_all(const Tensors& inputs) {
  if (inputs.empty() || inputs.size() > 2) refuse("batch_norm", "it takes x, and perhaps a mask");
  const Tensor& x = inputs[0];
  if (!TrainingMode::active() || is_frozen())
    return {batch_norm(x, weight(), bias(), running_mean_, running_variance_, epsilon_)};
  const RunningStatistics running{running_mean_, running_variance_, momentum_};
  const Moments batch = running.follow(x, inputs.size() > 1 ? inputs[1] : Tensor());
  return {batch_norm(x, weight(), bias(), batch.mean, batch.variance, epsilon_)};
}

LayerNorm::LayerNorm(const Shape& shape, double epsilon, Bias bias)
    : Affine(shape, shape, bias, identity()), epsilon_(epsilon) {}

Tensor LayerNorm::forward(const Tensor& x) { return layer_norm(x, weight(), bias(), epsilon_); }

RmsNorm::RmsNorm(const Shape& shape, double epsilon)
    : Affine(shape, {}, Bias::no, identity()), epsilon_(epsilon) {}

Tensor RmsNorm::forward(const Tensor& x) { return rms_norm(x, weight(), epsilon_); }

GroupNorm::GroupNorm(int64_t groups, int64_t channels, double epsilon)
    : Affine({channels}, {channels}, Bias::yes, identity()), groups_(groups), epsilon_(epsilon) {}

Tensor GroupNorm::forward(const Tensor& x) {
  return group_norm(x, groups_, weight(), bias(), epsilon_);
}

Tensor InstanceNorm::forward(const Tensor& x) { return group_norm(x, x.size(1), {}, {}, epsilon_); }

}  // namespace tutti
