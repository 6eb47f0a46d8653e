#include "models/layers/normalization.h"

#include "core/context.h"
#include "core/ops.h"

namespace tutti {
namespace {

Initial identity() { return {init::constant(1), init::constant(0)}; }

/// Each channel's moments, and how many values they are of.
std::pair<Moments, Tensor> batch_statistics(const Tensor& x, const Axes& axes) {
  const int64_t own_count = x.count() / x.size(1);
  // A rank without samples must still take part in backward's exchange, so its zeros depend on x.
  const Moments own = own_count > 0 ? moments(x, axes) : Moments{sum(x, axes), sum(x, axes)};
  const GlobalBatch* ranks = GlobalBatch::current();
  if (ranks == nullptr) return {own, Tensor::scalar(own_count, x.dtype())};

  // Mean squares can be added in one exchange, and in float64 they do not cancel.
  const Tensor mean = cast(own.mean, DType::float64);
  const Tensor terms =
      stack({ones(mean.type()), mean, cast(own.variance, DType::float64) + square(mean)});
  const Tensor sums = ranks->sum_over_ranks(terms * own_count);
  const Tensor count = stop_gradient(select(sums, 0, 0));
  const auto average = [&](int row) { return select(sums, 0, row) / maximum(count, 1); };
  return {{cast(average(1), x.dtype()), cast(relu(average(2) - square(average(1))), x.dtype())},
          cast(count, x.dtype())};
}

}  // namespace

BatchNorm::BatchNorm(int64_t channels, double momentum, double epsilon, const Initializer& scale)
    : Affine({channels}, {channels}, Bias::yes, {scale, init::constant(0)}),
      momentum_(momentum),
      epsilon_(epsilon),
      running_mean_(buffer("running_mean", {DType::float32, {channels}}, init::constant(0),
                           Sharing::averaged)),
      running_variance_(
          buffer("running_var", running_mean_.type(), init::constant(1), Sharing::averaged)) {}

Tensor BatchNorm::forward(const Tensor& x) {
  if (!TrainingMode::active() || is_frozen()) {
    return batch_norm(x, weight(), bias(), running_mean_, running_variance_, epsilon_);
  }
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin() + resolve_axis("batch_norm", 1, x.shape()));
  const auto [batch, count] = batch_statistics(x, axes);

  // One value says nothing about the spread, so it leaves the running statistics alone.
  const Tensor has_spread = count > 1;
  const auto follow = [&](const Variable& average, const Tensor& latest) {
    average.assign(where(
        has_spread, (average * (1 - momentum_)) + (stop_gradient(latest) * momentum_), average));
  };
  follow(running_mean_, batch.mean);
  follow(running_variance_, batch.variance * (count / (count - 1)));
  return batch_norm(x, weight(), bias(), batch.mean, batch.variance, epsilon_);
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
