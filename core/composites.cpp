// The definition of each composite: its fallback on every back end, and its test oracle.

#include "core/context.h"
#include "core/op.h"
#include "core/ops.h"

namespace tutti {
namespace {

/// Two passes, since the mean square minus the squared mean cancels badly.
Tensors define(const op::Moments& moments, const Tensors& in) {
  const Tensor centre = mean(in[0], moments.axes, KeepAxes::yes);
  return {centre, mean(square(in[0] - centre), moments.axes, KeepAxes::yes)};
}

Tensors define(const op::BatchNorm& norm, const Tensors& in) {
  const auto spread = [&](const Tensor& statistic) { return per_channel(statistic, in[0]); };
  const Tensor gain = in[1] * rsqrt(in[4] + norm.epsilon);
  return {((in[0] - spread(in[3])) * spread(gain)) + spread(in[2])};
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

}  // namespace

Tensors decompose(const Op& composite, const Tensors& operands) {
  return std::visit(
      [&](const auto& op) -> Tensors {
        if constexpr (requires { define(op, operands); }) {
          return define(op, operands);
        } else {
          refuse(name_of(composite), "it is not a composite");
        }
      },
      composite);
}

}  // namespace tutti
