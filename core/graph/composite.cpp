#include "core/graph/composite.h"

#include <algorithm>
#include "core/graph/trace.h"

namespace tutti {

Tensor BackwardPass::dy_or_zeros(size_t result) const {
  if (dy[result].defined()) return dy[result];
  const Tensor zero = Tensor::scalar(0, y[result].dtype());
  const Tensors lifted = perform(op::Reshape{Shape(y[result].rank(), 1)}, {zero});
  return perform(op::Broadcast{y[result].shape()}, lifted)[0];
}

bool BackwardPass::has_dy_from(int64_t result) const {
  return std::any_of(dy.begin() + result, dy.end(), std::mem_fn(&Tensor::defined));
}

Tensors BackwardPass::with_forward_pass(Tensors gradients) const {
  gradients.insert(gradients.end(), y.begin(), y.end());
  gradients.insert(gradients.end(), x.begin(), x.end());
  return gradients;
}

Axes axes_from(int first, int rank) {
  Axes axes = all_axes(rank);
  axes.erase(axes.begin(), axes.begin() + std::min(first, rank));
  return axes;
}

TensorTypes forward_operands(const TypeCheck& in, const CompositeDescriptor& forward,
                             int64_t gradients, int64_t results) {
  const TensorTypes& all = in.operands();
  in.require(std::ssize(all) > gradients + results, "wrong number of operands");
  TensorTypes operands(all.begin() + gradients + results, all.end());
  const TensorTypes types = forward.result_types({[&] { return forward.name(); }, operands});
  in.require(std::equal(types.begin(), types.begin() + gradients, all.begin()) &&
                 std::equal(types.begin(), types.end(), all.begin() + gradients),
             "these are not the results of the forward op");
  return operands;
}

}  // namespace tutti
