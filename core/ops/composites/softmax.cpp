#include "core/ops/composites/softmax.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {

TensorTypes op::Softmax::result_types(const TypeCheck& in) const {
  in.require_floats(1);
  in.require_axis(in.x(), axis);
  return {in.x()};
}

Tensors op::Softmax::decompose(const Tensors& in) const {
  const Tensor shifted = in[0] - max(in[0], {axis}, KeepAxes::yes);
  const Tensor powers = exp(shifted);
  const Tensor total = sum(powers, {axis}, KeepAxes::yes);
  return {logarithm ? shifted - log(total) : powers * (1 / total)};
}

Tensors op::Softmax::gradient(const BackwardPass& pass) const {
  const Tensor& y = pass.y[0];
  const Tensor& dy = pass.dy[0];
  const auto total = [&](const Tensor& terms) { return sum(terms, {axis}, KeepAxes::yes); };
  if (logarithm) return {dy - (exp(y) * total(dy))};
  return {y * (dy - total(dy * y))};
}

Tensor softmax(const Tensor& x, int axis) {
  return perform(op::Softmax{resolve_axis("softmax", axis, x.shape()), false}, {x})[0];
}

Tensor log_softmax(const Tensor& x, int axis) {
  return perform(op::Softmax{resolve_axis("log_softmax", axis, x.shape()), true}, {x})[0];
}

}  // namespace tutti
