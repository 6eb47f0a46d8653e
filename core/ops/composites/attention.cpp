#include "core/ops/composites/attention.h"

#include <algorithm>
#include <cmath>
#include <span>
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// Views x [N, H, L, D] with another number of heads. Those that merge are stacked along the rows,
/// so the queries of a group meet its keys in one matmul, and the keys' gradient needs no sum.
Tensor with_heads(const Tensor& x, int64_t heads) {
  return reshape(x, {x.size(0), heads, x.size(1) * x.size(2) / heads, x.size(3)});
}

/// Each head's matrix times that of its group.
Tensor grouped_matmul(const Tensor& of_heads, const Tensor& of_groups) {
  return with_heads(matmul(with_heads(of_heads, of_groups.size(1)), of_groups), of_heads.size(1));
}

/// The scores [N, H, L, S], which are minus infinity where a query does not see a key.
Tensor scores_of(const op::Attention& attention, std::span<const Tensor> operands) {
  Tensor scores = grouped_matmul(operands[0], transpose(operands[1])) * attention.scale;
  if (operands.size() == 4) scores = scores + operands[3];
  if (!attention.is_causal) return scores;
  return where(iota(scores.size(3)) <= unsqueeze(iota(scores.size(2)), 1), scores, -HUGE_VAL);
}

/// `dropout_rate` is of the probabilities. The op itself has none.
Tensors unfused_attention(const op::Attention& attention, const Tensors& in, double dropout_rate) {
  const Tensor scores = scores_of(attention, in);
  const Tensor highest = stop_gradient(max(scores, {3}, KeepAxes::yes));
  const Tensor peak = where(equal(highest, -HUGE_VAL), 0, highest);
  const Tensor powers = exp(scores - peak);
  const Tensor any_total = sum(powers, {3}, KeepAxes::yes);
  const Tensor total = where(equal(any_total, 0), 1, any_total);
  return {grouped_matmul(dropout(powers * (1 / total), dropout_rate), in[2]), log(total) + peak};
}

}  // namespace

TensorTypes op::Attention::result_types(const TypeCheck& in) const {
  const TensorTypes& all = in.operands();
  in.require_floats(all.size() == 4 ? 4 : 3);
  in.require(std::ranges::all_of(all, [](const TensorType& type) { return type.rank() == 4; }),
             "each operand must be [N, heads, length, width]");
  const auto& [dtype, queries] = in.x();
  const Shape& keys = in[1].shape;
  in.require(keys[0] == queries[0] && keys[3] == queries[3], "the keys do not fit the queries");
  in.require(keys[1] > 0 && queries[1] % keys[1] == 0, "the keys' heads must divide the queries'");
  in.require_same_but_along(in[1], in[2], 3);
  in.require(all.size() == 3 || in[3].shape == in.resized(queries, 3, keys[2]),
             "the bias needs the shape of the scores");
  return {{dtype, in.resized(queries, 3, in.size(in[2], 3))},
          {is_half(dtype) ? DType::float32 : dtype, in.resized(queries, 3, 1)}};
}

Tensors op::Attention::decompose(const Tensors& in) const {
  return unfused_attention(*this, in, 0);
}

Tensors op::Attention::gradient(const BackwardPass& pass) const {
  if (pass.has_dy_from(1)) return pass.differentiate_decomposition();
  Tensors dx = perform(AttentionGrad(*this), pass.with_forward_pass({pass.dy[0]}));
  // A learnt bias is rare, and the compiler drops this where nothing reads it.
  if (pass.x.size() > dx.size()) dx.push_back(pass.differentiate_decomposition().back());
  return dx;
}

int64_t op::Attention::flops(const TensorTypes& operands) const {
  const Shape& queries = operands[0].shape;
  const int64_t keys = operands[1].shape[2];
  const int64_t diagonal = is_causal ? std::min(queries[2], keys) : 0;
  const int64_t seen = (diagonal * (diagonal + 1) / 2) + ((queries[2] - diagonal) * keys);
  return 2 * queries[0] * queries[1] * seen * (operands[1].shape[3] + operands[2].shape[3]);
}

TensorTypes op::AttentionGrad::result_types(const TypeCheck& in) const {
  TensorTypes operands = forward_operands(in, attention, 1, 2);
  operands.resize(3);
  return operands;
}

Tensors op::AttentionGrad::decompose(const Tensors& in) const {
  const Tensor& dy = in[0];
  const std::span operands = std::span(in).subspan(3);
  const Tensor probabilities = exp(scores_of(attention, operands) - in[2]);
  const Tensor dprobabilities = grouped_matmul(dy, transpose(operands[2]));
  const Tensor expected = sum(dy * in[1], {3}, KeepAxes::yes);
  const Tensor dscores = probabilities * (dprobabilities - expected) * attention.scale;
  const auto over_queries = [groups = operands[1].size(1)](const Tensor& a, const Tensor& b) {
    return matmul(transpose(with_heads(a, groups)), with_heads(b, groups));
  };
  return {grouped_matmul(dscores, operands[1]), over_queries(dscores, operands[0]),
          over_queries(probabilities, dy)};
}

int64_t op::AttentionGrad::flops(const TensorTypes& operands) const {
  return 2 * attention.flops({operands.begin() + 3, operands.end()});
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  const op::Attention op{
      options.scale.value_or(1 / std::sqrt(static_cast<double>(queries.size(-1)))),
      options.is_causal};
  Tensors operands{queries, keys, values};
  Shape scores = result_types(op, types_of(operands))[0].shape;
  scores.back() = keys.size(2);
  if (const Tensor& mask = options.mask; mask.defined()) {
    const Tensor bias = mask.dtype() == DType::boolean
                            ? where(mask, zeros({queries.dtype(), {}}), -HUGE_VAL)
                            : mask;
    operands.push_back(broadcast_to(bias, scores));
  }
  const bool drops = TrainingMode::active() && options.dropout != 0;
  return drops ? unfused_attention(op, operands, options.dropout)[0] : perform(op, operands)[0];
}

}  // namespace tutti
