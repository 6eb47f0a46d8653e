#include "core/composites/definitions.h"
#include "core/ops.h"

namespace tutti::composites {

/// The mean square minus the squared mean cancels badly, unless the mean is small. So this measures
/// from the mean of the first slice, which is near enough, and then needs just one pass over x.
Tensors define(const op::Moments& moments, const Tensors& in) {
  const auto average = [&](const Tensor& x) { return mean(x, moments.axes, KeepAxes::yes); };
  const bool has_slices = !moments.axes.empty() && in[0].count() > 0;
  const Tensor pivot = average(has_slices ? slice(in[0], moments.axes[0], 0, 1) : in[0]);
  const Tensor offsets = in[0] - pivot;
  const Tensor drift = average(offsets);
  return {pivot + drift, relu(average(square(offsets)) - square(drift))};
}

Tensors define(const op::BatchNorm& norm, const Tensors& in) {
  const auto spread = [&](const Tensor& statistic) { return per_channel(statistic, in[0]); };
  const Tensor gain = in[1] * rsqrt(in[4] + norm.epsilon);
  return {((in[0] - spread(in[3])) * spread(gain)) + spread(in[2])};
}

Tensors define(const op::LayerNorm& norm, const Tensors& in) {
  Axes axes = all_axes(in[0].rank());
  axes.erase(axes.begin(), axes.begin() + norm.axis);
  const auto average = [&](const Tensor& x) { return mean(x, axes, KeepAxes::yes); };
  const Tensor centre = norm.is_centred ? average(in[0]) : Tensor();
  const Tensor centred = norm.is_centred ? in[0] - centre : in[0];
  const Tensor inverse = rsqrt(average(square(centred)) + norm.epsilon);
  return {(centred * inverse * in[1]) + in[2], norm.is_centred ? centre : zeros(inverse.type()),
          inverse};
}

Tensors define(const op::Softmax& softmax, const Tensors& in) {
  const Tensor shifted = in[0] - max(in[0], {softmax.axis}, KeepAxes::yes);
  const Tensor powers = exp(shifted);
  const Tensor total = sum(powers, {softmax.axis}, KeepAxes::yes);
  return {softmax.logarithm ? shifted - log(total) : powers * (1 / total)};
}

Tensors define(const op::CrossEntropy& /*loss*/, const Tensors& in) {
  const Tensor peak = max(in[0], {1}, KeepAxes::yes);
  const Tensor log_total = log(sum(exp(in[0] - peak), {1}, KeepAxes::yes));
  return {log_total - (gather(in[0], 1, in[1]) - peak), log_total + peak};
}

}  // namespace tutti::composites
