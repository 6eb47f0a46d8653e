#include "core/ops/composites/cross_entropy.h"

#include <fmt/core.h>
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {

TensorTypes op::CrossEntropy::result_types(const TypeCheck& in) const {
  in.require_operands(2);
  in.require(is_floating(in.x().dtype) && is_integer(in[1].dtype),
             "it takes logits and class numbers");
  in.require(in.x().rank() == 2 && in[1].shape == in.reduced({1}), "each row needs one label");
  return TensorTypes(2, {in.x().dtype, in[1].shape});
}

Tensors op::CrossEntropy::decompose(const Tensors& in) const {
  const Tensor peak = max(in[0], {1}, KeepAxes::yes);
  const Tensor log_total = log(sum(exp(in[0] - peak), {1}, KeepAxes::yes));
  const Tensor of_label = gather(in[0], 1, maximum(in[1], 0));
  return {where(in[1] < 0, 0, log_total - (of_label - peak)), log_total + peak};
}

Tensors op::CrossEntropy::gradient(const BackwardPass& pass) const {
  if (pass.has_dy_from(1)) return pass.differentiate_decomposition();
  return perform(CrossEntropyGrad(), {pass.dy[0], pass.x[0], pass.x[1], pass.y[1]});
}

TensorTypes op::CrossEntropyGrad::result_types(const TypeCheck& in) const {
  in.require_operands(4);
  return {in[1]};
}

Tensors op::CrossEntropyGrad::decompose(const Tensors& in) const {
  const Tensor& logits = in[1];
  // Class numbers compare as floats where those are exact, so that it all fuses into one loop.
  const int64_t classes = logits.size(1);
  const DType exact = classes <= (1 << 24) ? DType::float32 : DType::int64;
  const Tensor labels = cast(in[2], exact);
  const Tensor dy = where(labels < 0, 0, in[0]);
  return {(exp(logits - in[3]) * dy) - where(equal(cast(iota(classes), exact), labels), dy, 0)};
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  if (logits.rank() == 0 ||
      labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1)) {
    refuse("cross_entropy", fmt::format("logits {} need one label for each row, not {}",
                                        to_string(logits.shape()), to_string(labels.shape())));
  }
  const int64_t rows = labels.count();
  const Tensors operands{reshape(logits, {rows, logits.size(-1)}), reshape(labels, {rows, 1})};
  return reshape(perform(op::CrossEntropy(), operands)[0], labels.shape());
}

}  // namespace tutti
