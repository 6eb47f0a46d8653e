#include "core/ops/composites/layer_norm.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

Tensor normalise_last_axes(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon,
                           bool is_centred) {
  const op::LayerNorm norm{std::max(x.rank() - scale.rank(), 0), epsilon, is_centred};
  return perform(norm, {x, scale, bias.defined() ? bias : zeros(scale.type())})[0];
}

}  // namespace

TensorTypes op::LayerNorm::result_types(const TypeCheck& in) const {
  in.require_floats(3);
  in.require_axis(in.x(), axis);
  const Shape normalised(in.x().shape.begin() + axis, in.x().shape.end());
  in.require(in[1].shape == normalised && in[2].shape == normalised,
             "the scale and the bias need the shape of the last axes");
  const TensorType statistic{in.x().dtype, in.reduced(axes_from(axis, in.x().rank()))};
  return {in.x(), statistic, statistic};
}

Tensors op::LayerNorm::decompose(const Tensors& in) const {
  const Axes axes = axes_from(axis, in[0].rank());
  const auto average = [&](const Tensor& x) { return mean(x, axes, KeepAxes::yes); };
  const Tensor centre = is_centred ? average(in[0]) : Tensor();
  const Tensor centred = is_centred ? in[0] - centre : in[0];
  const Tensor inverse = rsqrt(average(square(centred)) + epsilon);
  return {(centred * inverse * in[1]) + in[2], is_centred ? centre : zeros(inverse.type()),
          inverse};
}

Tensors op::LayerNorm::gradient(const BackwardPass& pass) const {
  if (pass.has_dy_from(1)) return pass.differentiate_decomposition();
  return perform(LayerNormGrad(*this), {pass.dy[0], pass.y[1], pass.y[2], pass.x[0], pass.x[1]});
}

TensorTypes op::LayerNormGrad::result_types(const TypeCheck& in) const {
  in.require_floats(5);
  return {in[3], in[4], in[4]};
}

Tensors op::LayerNormGrad::decompose(const Tensors& in) const {
  const Tensor& dy = in[0];
  const Tensor& inverse = in[2];
  const Axes leading = all_axes(norm.axis);
  const Axes axes = axes_from(norm.axis, dy.rank());
  const auto average = [&](const Tensor& terms) { return mean(terms, axes, KeepAxes::yes); };
  const Tensor normalised = (in[3] - in[1]) * inverse;
  const Tensor dnormalised = dy * in[4];
  const Tensor projected = dnormalised - (normalised * average(dnormalised * normalised));
  return {(norm.is_centred ? projected - average(dnormalised) : projected) * inverse,
          sum(dy * normalised, leading), sum(dy, leading)};
}

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon) {
  return normalise_last_axes(x, scale, bias, epsilon, true);
}

Tensor rms_norm(const Tensor& x, const Tensor& scale, double epsilon) {
  return normalise_last_axes(x, scale, {}, epsilon, false);
}

}  // namespace tutti
