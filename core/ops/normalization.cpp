#include "core/ops/normalization.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops/arrangement.h"
#include "core/trace.h"

namespace tutti {

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return perform(op::BatchNorm{epsilon}, {x, scale, bias, mean, variance})[0];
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
  const Tensors operands{reshape(logits, {rows, logits.size(-1)}), reshape(labels, {rows, 1})};
  return reshape(perform(op::CrossEntropy{}, operands)[0], labels.shape());
}

}  // namespace tutti
