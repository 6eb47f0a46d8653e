#include <cmath>

#include "core/composites/definitions.h"
#include "core/ops.h"

namespace tutti::composites {
namespace {

/// Shows x [N, H, L, D] with another number of heads. Those that merge lie one below the other, so
/// the queries of a group meet its keys in one product, and the keys' gradient needs no sum.
Tensor with_heads(const Tensor& x, int64_t heads) {
  return reshape(x, {x.size(0), heads, x.size(1) * x.size(2) / heads, x.size(3)});
}

/// Each head's matrix times that of its group.
Tensor grouped_product(const Tensor& of_heads, const Tensor& of_groups) {
  return with_heads(matmul(with_heads(of_heads, of_groups.size(1)), of_groups), of_heads.size(1));
}

/// The scores [N, H, L, S], which are minus infinity where a query does not see a key.
Tensor scores_of(const op::Attention& attention, std::span<const Tensor> operands) {
  Tensor scores = grouped_product(operands[0], transpose(operands[1])) * attention.scale;
  if (operands.size() == 4) scores = scores + operands[3];
  if (!attention.is_causal) return scores;
  return where(iota(scores.size(3)) <= unsqueeze(iota(scores.size(2)), 1), scores, -HUGE_VAL);
}

}  // namespace

Tensors define(const op::Attention& attention, const Tensors& in, double dropout_rate) {
  const Tensor scores = scores_of(attention, in);
  const Tensor highest = stop_gradient(max(scores, {3}, KeepAxes::yes));
  const Tensor peak = where(equal(highest, -HUGE_VAL), 0, highest);
  const Tensor powers = exp(scores - peak);
  const Tensor any_total = sum(powers, {3}, KeepAxes::yes);
  const Tensor total = where(equal(any_total, 0), 1, any_total);
  return {grouped_product(dropout(powers * (1 / total), dropout_rate), in[2]), log(total) + peak};
}

Tensors define(const op::AttentionGrad& grad, const Tensors& in) {
  const Tensor& dy = in[0];
  const std::span operands = std::span(in).subspan(3);
  const Tensor probabilities = exp(scores_of(grad.attention, operands) - in[2]);
  const Tensor dprobabilities = grouped_product(dy, transpose(operands[2]));
  const Tensor expected = sum(dy * in[1], {3}, KeepAxes::yes);
  const Tensor dscores = probabilities * (dprobabilities - expected) * grad.attention.scale;
  const auto over_queries = [groups = operands[1].size(1)](const Tensor& a, const Tensor& b) {
    return matmul(transpose(with_heads(a, groups)), with_heads(b, groups));
  };
  return {grouped_product(dscores, operands[1]), over_queries(dscores, operands[0]),
          over_queries(probabilities, dy)};
}

}  // namespace tutti::composites
