#include "core/ops/matmul.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

Shape leading(const Tensor& x, int dropped) {
  return {x.shape().begin(), x.shape().end() - dropped};
}

Tensor as_rows(const Tensor& x) { return reshape(x, {element_count(leading(x, 1)), x.size(-1)}); }

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? -1 : -2)) {
    refuse("matmul",
           fmt::format("inner sizes differ: {} x {}", to_string(a.shape()), to_string(b.shape())));
  }
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (b.rank() == 2) {
    // One tall matmul beats many short ones, and b's gradient then needs no sum over them.
    const Tensor rows = perform(op::MatMul{}, {as_rows(a), b})[0];
    return reshape(rows, concat_shapes(leading(a, 1), {b.size(1)}));
  }
  const std::string op =
      fmt::format("matmul of {} x {}", to_string(a.shape()), to_string(b.shape()));
  const Shape batch = broadcast_shapes(op, leading(a, 2), leading(b, 2));
  return perform(op::MatMul{},
                 {broadcast_to(a, concat_shapes(batch, {a.size(-2), a.size(-1)})),
                  broadcast_to(b, concat_shapes(batch, {b.size(-2), b.size(-1)}))})[0];
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (weight.rank() != 2 || (bias.defined() && bias.shape() != Shape{weight.size(0)})) {
    refuse("linear", fmt::format("it takes a weight [out, in] and a bias [out], not a weight {}",
                                 to_string(weight.shape())));
  }
  const Tensor y = matmul(x, transpose(weight));
  return bias.defined() ? y + bias : y;
}

}  // namespace tutti
