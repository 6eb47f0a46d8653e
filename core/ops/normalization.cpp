#include "core/ops/normalization.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops.h"
#include "core/trace.h"

namespace tutti {
namespace {

Tensor normalise_last_axes(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon,
                           bool is_centred) {
  const op::LayerNorm norm{std::max(x.rank() - scale.rank(), 0), epsilon, is_centred};
  return perform(norm, {x, scale, bias.defined() ? bias : zeros(scale.type())})[0];
}

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return perform(op::BatchNorm{epsilon}, {x, scale, bias, mean, variance})[0];
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon) {
  return normalise_last_axes(x, scale, bias, epsilon, true);
}

Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon) {
  return normalise_last_axes(x, scale, {}, epsilon, false);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  double epsilon) {
  if (x.rank() < 2 || groups < 1 || x.size(1) % groups != 0) {
    refuse("group_norm",
           fmt::format("{} groups do not divide the channels of {}", groups, to_string(x.shape())));
  }
  // The spatial axes stay apart, so that this is a view whichever way the channels lie.
  Shape shape = x.shape();
  shape[1] /= groups;
  shape.insert(shape.begin() + 1, groups);
  const Tensor grouped = reshape(x, shape);
  const auto spread = [&](const Tensor& vector) {
    Shape column(x.rank(), 1);
    std::copy_n(shape.begin() + 1, 2, column.begin());
    return reshape(per_channel(vector, x), column);
  };
  Axes axes = all_axes(shape.size());
  axes.erase(axes.begin(), axes.begin() + 2);
  const Moments group = moments(grouped, axes, KeepAxes::yes);
  const Tensor inverse = rsqrt(group.variance + epsilon);
  const Tensor y = (grouped - group.mean) * (scale.defined() ? inverse * spread(scale) : inverse);
  return reshape(bias.defined() ? y + spread(bias) : y, x.shape());
}

Tensor softmax(const Tensor& x, int axis) {
  return perform(op::Softmax{resolve_axis("softmax", axis, x.shape()), false}, {x})[0];
}

Tensor log_softmax(const Tensor& x, int axis) {
  return perform(op::Softmax{resolve_axis("log_softmax", axis, x.shape()), true}, {x})[0];
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  if (logits.rank() == 0 ||
      labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1)) {
    refuse("cross_entropy", fmt::format("logits {} need one label for each row, not {}",
                                        to_string(logits.shape()), to_string(labels.shape())));
  }
  const int64_t rows = labels.count();
  const Tensors operands{reshape(logits, {rows, logits.size(-1)}),
                         reshape(maximum(labels, 0), {rows, 1})};
  return where(labels < 0, 0, reshape(perform(op::CrossEntropy{}, operands)[0], labels.shape()));
}

}  // namespace tutti
