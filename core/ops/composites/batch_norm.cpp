#include "core/ops/composites/batch_norm.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {

TensorTypes op::BatchNorm::result_types(const TypeCheck& in) const {
  in.require_floats(5);
  for (size_t i = 1; i < 5; ++i)
    in.require(in[i].shape == Shape{in.size(in.x(), 1)},
               "each statistic needs one entry a channel");
  return {in.x()};
}

Tensors op::BatchNorm::decompose(const Tensors& in) const {
  const auto spread = [&](const Tensor& statistic) { return per_channel(statistic, in[0]); };
  const Tensor gain = in[1] * rsqrt(in[4] + epsilon);
  return {((in[0] - spread(in[3])) * spread(gain)) + spread(in[2])};
}

Tensors op::BatchNorm::gradient(const BackwardPass& pass) const {
  const Tensors& x = pass.x;
  const Tensor& dy = pass.dy[0];
  Axes axes = all_axes(dy.rank());
  axes.erase(axes.begin() + 1);
  const Tensor inverse = rsqrt(x[4] + epsilon);
  const Tensor gain = x[1] * inverse;
  const Tensor dbias = sum(dy, axes);
  const Tensor dscale = sum(dy * (x[0] - per_channel(x[3], dy)), axes) * inverse;
  return {dy * per_channel(gain, dy), dscale, dbias, -dbias * gain, -0.5 * dscale * gain * inverse};
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return perform(op::BatchNorm{epsilon}, {x, scale, bias, mean, variance})[0];
}

}  // namespace tutti
