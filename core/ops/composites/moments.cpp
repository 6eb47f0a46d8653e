#include "core/ops/composites/moments.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/ops/reduced_axes.h"

namespace tutti {

TensorTypes op::Moments::result_types(const TypeCheck& in) const {
  in.require_floats(1);
  return TensorTypes(2, {in.x().dtype, in.reduced(axes)});
}

/// The mean square minus the squared mean cancels badly, unless the mean is small. So this measures
/// from the mean of the first slice, which is near enough, and then needs just one pass over x.
Tensors op::Moments::decompose(const Tensors& in) const {
  const auto average = [&](const Tensor& x) { return mean(x, axes, KeepAxes::yes); };
  const bool has_slices = !axes.empty() && in[0].count() > 0;
  const Tensor pivot = average(has_slices ? slice(in[0], axes[0], 0, 1) : in[0]);
  const Tensor offsets = in[0] - pivot;
  const Tensor drift = average(offsets);
  return {pivot + drift, relu(average(square(offsets)) - square(drift))};
}

Tensors op::Moments::gradient(const BackwardPass& pass) const {
  const Tensor& x = pass.x[0];
  const Tensor& average = pass.y[0];
  const double fraction = static_cast<double>(average.count()) / static_cast<double>(x.count());
  // The variance is least at the mean, so no gradient flows from one to the other.
  const Tensor through_mean = pass.dy_or_zeros(0) * fraction;
  return {((x - average) * (pass.dy_or_zeros(1) * (2 * fraction))) + through_mean};
}

Moments moments(const Tensor& x, const Axes& axes, KeepAxes keep) {
  const Axes sorted = resolve_axes("moments", axes, x);
  const Tensors results = perform(op::Moments(sorted), {x});
  return {drop_reduced(results[0], sorted, keep), drop_reduced(results[1], sorted, keep)};
}

}  // namespace tutti
