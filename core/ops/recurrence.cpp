#include "core/ops/recurrence.h"

#include "core/ops.h"
#include "core/trace.h"

namespace tutti {

Recurred recur(Cell cell, const Tensor& x, const CellWeights& weights, const Tensors& first) {
  const auto or_zeros = [&](const Tensor& bias) {
    return bias.defined() ? bias : zeros({x.dtype(), {weights.hidden.size(0)}});
  };
  Tensors operands{x, weights.input, weights.hidden, or_zeros(weights.input_bias),
                   or_zeros(weights.hidden_bias)};
  operands.insert(operands.end(), first.begin(), first.end());
  if (first.empty()) {
    operands.insert(operands.end(), carried_count(cell),
                    zeros({x.dtype(), {x.size(1), weights.hidden.size(1)}}));
  }
  const Tensors results = perform(op::Recurrence{cell}, operands);
  Tensors last{select(results[0], 0, -1)};
  if (cell == Cell::lstm) last.push_back(results[1]);
  return {results[0], last};
}

}  // namespace tutti
