#include "core/ops/normalization.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  double epsilon) {
  if (x.rank() < 2 || groups < 1 || x.size(1) % groups != 0) {
    refuse("group_norm",
           fmt::format("{} groups do not divide the channels of {}", groups, to_string(x.shape())));
  }
  // The spatial axes stay apart, so that this is a view in both NCHW and NHWC layouts.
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

}  // namespace tutti
