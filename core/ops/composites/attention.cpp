#include "core/ops/composites/attention.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <span>
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/ops/random_words.h"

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

using AttentionTensors = op::AttentionOperands<Tensor>;

/// The scores [N, H, L, S], which are minus infinity where a query does not see a key.
Tensor scores_of(const op::AttentionRules& rules, const AttentionTensors& in) {
  Tensor scores = grouped_matmul(in.queries, transpose(in.keys)) * rules.scale;
  if (rules.has_bias) scores = scores + in.bias;
  const Tensor visible = visible_keys(rules, in);
  return visible.defined() ? where(visible, scores, -HUGE_VAL) : scores;
}

Tensor with_dropout(const op::AttentionRules& rules, const AttentionTensors& in, const Tensor& x) {
  if (rules.dropout == 0) return x;
  const Tensors words = perform(op::RandomBits{x.count(), rules.dropout_site}, in.random_key);
  return dropped_by(words[0], x, rules.dropout);
}

/// The elements of a small value that is computed from sizes and constants alone, or nothing.
Tensor folded(const Graph& graph, Value value, int& ops_left) {
  constexpr int64_t kLargest = 1 << 16;
  const Node& node = graph.producer(value);
  if (--ops_left < 0 || node.types[0].count() > kLargest ||
      !is<op::Constant, op::Iota, op::Map, op::Reshape, op::Broadcast>(node.op))
    return {};
  Tensors operands;
  for (const Value input : node.inputs) {
    if (!operands.emplace_back(folded(graph, input, ops_left)).defined()) return {};
  }
  const Untraced now;
  return perform(node.op, operands)[0];
}

/// transformers begins each mask as `arange(L) >= 0`, along the queries.
bool is_all_true(const Tensor& x) {
  int ops_left = 64;
  if (x.dtype() != DType::boolean) return false;
  const Tensor known = folded(Trace::current()->graph(), Trace::current()->value(x), ops_left);
  return known.defined() && std::ranges::count(known.values(), 0) == 0;
}

/// A tensor that broadcasts to x, without the axes that maps of broadcast operands only repeat. A
/// padding mask that a model has expanded to [N, 1, L, S] is [N, 1, 1, S] again.
Tensor without_repeats(const Tensor& x, int depth = 16) {
  if (!x.is_traced() || depth == 0) return x;
  Trace& trace = *Trace::current();
  const Node node = trace.graph().producer(trace.value(x));
  if (is<op::Broadcast>(node.op)) return without_repeats(trace.tensor(node.inputs[0]), depth - 1);
  if (!is<op::Map>(node.op)) return x;
  if (is_all_true(x)) return trace.tensor(trace.value(ones({DType::boolean, {}})));
  Tensors operands;
  Shape shape(x.rank(), 1);
  for (const Value input : node.inputs) {
    operands.push_back(without_repeats(
        trace.tensor(input), depth - std::min(depth, static_cast<int>(node.inputs.size()))));
    shape = broadcast_shapes("attention", shape, operands.back().shape());
  }
  if (shape == x.shape()) return x;
  for (Tensor& operand : operands) operand = broadcast_to(operand, shape);
  return perform(node.op, operands)[0];
}

/// Where random numbers follow the tokens, a score's word depends on its query's token, its head,
/// and the distance to its key. None of those changes with where a document is packed.
RandomKey::Draw reserve_for_scores(const Shape& scores) {
  constexpr int64_t kFarthest = 1 << 20;
  RandomKey& key = RandomKey::current();
  if (!key.follows_tokens()) return key.reserve(element_count(scores));
  const int64_t heads = scores[1];
  RandomKey::Draw draw = key.reserve(scores[2] * heads * kFarthest);
  Tensor& firsts = draw.operands.back();
  firsts = flatten(firsts - iota(scores[2]) + unsqueeze((iota(heads) + 1) * kFarthest, 1) - 1);
  return draw;
}

Tensor bias_of(const Tensor& mask, DType dtype, const Shape& scores) {
  Tensor bias = without_repeats(broadcast_to(mask, scores));
  if (!bias.is_traced()) bias = mask;
  Shape shape = bias.shape();
  shape.insert(shape.begin(), scores.size() - shape.size(), 1);
  shape.back() = scores.back();
  return broadcast_to(
      bias.dtype() == DType::boolean ? where(bias, zeros({dtype, {}}), -HUGE_VAL) : bias, shape);
}

}  // namespace

Tensor op::visible_keys(const AttentionRules& rules, const AttentionTensors& in) {
  const Tensor keys = iota(in.keys.size(2));
  const Tensor queries = unsqueeze(iota(in.queries.size(2)), 1);
  Tensor visible;
  const auto require = [&](const Tensor& seen) {
    visible = visible.defined() ? logical_and(visible, seen) : seen;
  };
  const Tensor positions = rules.has_offsets
                               ? queries + reshape(cast(in.offsets, DType::int64), {-1, 1, 1, 1})
                               : queries;
  if (rules.is_causal) require(keys <= positions);
  if (rules.window > 0) require(keys > positions - rules.window);
  if (rules.has_boundaries) {
    const Tensor documents =
        sum(cast(cast(in.boundaries, DType::int64) <= queries, DType::float32), {1});
    require(equal(documents, unsqueeze(documents, 1)));
  }
  return visible;
}

void op::level_bias(Tensor& queries, Tensor& bias) {
  constexpr double kAbsorbing = -1e8;
  const Tensor highest = max(bias, {3}, KeepAxes::yes);
  queries = where(highest < kAbsorbing, 0, queries);
  bias = bias - where(equal(highest, -HUGE_VAL), 0, highest);
}

TensorTypes op::Attention::result_types(const TypeCheck& in) const {
  const auto count = [](bool has) { return has ? size_t{1} : 0; };
  in.require_operands(3 + count(rules.has_bias) + count(rules.has_offsets) +
                      count(rules.has_boundaries) + (3 * count(rules.dropout > 0)));
  const AttentionOperands<TensorType> given(rules, in.operands());
  const auto& [dtype, queries] = given.queries;
  for (const TensorType& type : std::span(in.operands()).first(3 + count(rules.has_bias))) {
    in.require(is_floating(dtype) && type.dtype == dtype, "it takes floats of one type");
    in.require(type.rank() == 4, "each operand must be [N, heads, length, width]");
  }
  const Shape& keys = given.keys.shape;
  in.require(keys[0] == queries[0] && keys[3] == queries[3], "the keys do not fit the queries");
  in.require(keys[1] > 0 && queries[1] % keys[1] == 0, "the keys' heads must divide the queries'");
  in.require_same_but_along(given.keys, given.values, 3);
  for (int axis = 0; rules.has_bias && axis < 4; ++axis) {
    const int64_t size = given.bias.shape[axis];
    in.require(axis < 3 ? size == 1 || size == queries[axis] : size == keys[2],
               "the bias must broadcast to the scores");
  }
  in.require(rules.is_causal || (rules.window == 0 && !rules.has_offsets),
             "a window and offsets are for causal attention");
  in.require(!rules.has_offsets || given.offsets == TensorType{DType::int32, {queries[0]}},
             "each sample needs one offset");
  in.require(
      !rules.has_boundaries || (given.boundaries.dtype == DType::int32 &&
                                given.boundaries.rank() == 1 && given.boundaries.count() > 1 &&
                                queries[0] == 1 && queries[2] == keys[2] && !rules.has_offsets),
      "boundaries are a list, for one sample that attends to itself");
  return {{dtype, in.resized(queries, 3, given.values.shape[3])},
          {is_half(dtype) ? DType::float32 : dtype, in.resized(queries, 3, 1)}};
}

Tensors op::Attention::decompose(const Tensors& in) const {
  const AttentionTensors given(rules, in);
  const Tensor scores = scores_of(rules, given);
  const Tensor highest = stop_gradient(max(scores, {3}, KeepAxes::yes));
  const Tensor peak = where(equal(highest, -HUGE_VAL), 0, highest);
  const Tensor powers = exp(scores - peak);
  const Tensor any_total = sum(powers, {3}, KeepAxes::yes);
  const Tensor total = where(equal(any_total, 0), 1, any_total);
  return {grouped_matmul(with_dropout(rules, given, powers * (1 / total)), given.values),
          log(total) + peak};
}

Tensors op::Attention::gradient(const BackwardPass& pass) const {
  if (pass.has_dy_from(1)) return pass.differentiate_decomposition();
  Tensors dx = perform(AttentionGrad(*this), pass.with_forward_pass({pass.dy[0]}));
  // A learnt bias is rare, and the compiler drops this where nothing reads it.
  if (rules.has_bias) dx.push_back(pass.differentiate_decomposition()[dx.size()]);
  return dx;
}

int64_t op::Attention::flops(const TensorTypes& operands) const {
  const Shape& queries = operands[0].shape;
  const int64_t keys = operands[1].shape[2];
  // Offsets and boundaries are data, so this is the most that they allow.
  const int64_t most = rules.window > 0 ? std::min(rules.window, keys) : keys;
  const int64_t diagonal = rules.is_causal && !rules.has_offsets ? std::min(queries[2], most) : 0;
  const int64_t seen = (diagonal * (diagonal + 1) / 2) + ((queries[2] - diagonal) * most);
  return 2 * queries[0] * queries[1] * seen * (operands[1].shape[3] + operands[2].shape[3]);
}

TensorTypes op::AttentionGrad::result_types(const TypeCheck& in) const {
  TensorTypes operands = forward_operands(in, attention, 1, 2);
  operands.resize(3);
  return operands;
}

Tensors op::AttentionGrad::decompose(const Tensors& in) const {
  const AttentionRules& rules = attention.rules;
  const Tensor& dy = in[0];
  const AttentionTensors given(rules, std::span(in).subspan(kFirstForwardOperand));
  Tensor probabilities = exp(scores_of(rules, given) - in[2]);
  if (rules.has_finite_bias) {
    // A huge bias has absorbed the logarithm of its row's sum.
    const Tensor totals = sum(probabilities, {3}, KeepAxes::yes);
    probabilities = probabilities / where(equal(totals, 0), 1, totals);
  }
  const Tensor dprobabilities =
      with_dropout(rules, given, grouped_matmul(dy, transpose(given.values)));
  const Tensor expected = sum(dy * in[1], {3}, KeepAxes::yes);
  const Tensor dscores = probabilities * (dprobabilities - expected) * rules.scale;
  const auto over_queries = [groups = given.keys.size(1)](const Tensor& a, const Tensor& b) {
    return matmul(transpose(with_heads(a, groups)), with_heads(b, groups));
  };
  return {grouped_matmul(dscores, given.keys), over_queries(dscores, given.queries),
          over_queries(with_dropout(rules, given, probabilities), dy)};
}

int64_t op::AttentionGrad::flops(const TensorTypes& operands) const {
  return 2 * attention.flops({operands.begin() + kFirstForwardOperand, operands.end()});
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  if (std::isnan(options.dropout) || options.dropout < 0 || options.dropout > 1)
    refuse("attention", fmt::format("dropout must be from 0 to 1, not {}", options.dropout));
  if (options.window.value_or(1) < 1) refuse("attention", "a window needs at least one key");
  Tensors operands{queries, keys, values};
  Shape scores = result_types(op::Attention({}), types_of(operands))[0].shape;
  scores.back() = keys.size(2);
  op::AttentionRules rules{
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(queries.size(-1)))),
      .is_causal = options.is_causal,
      .window = options.window.value_or(0),
      .dropout = TrainingMode::active() ? options.dropout : 0,
      .has_bias = options.mask.defined(),
      .has_finite_bias = options.mask.defined() && is_floating(options.mask.dtype()),
      .has_offsets = options.offsets.defined(),
      .has_boundaries = options.boundaries.defined()};
  if (rules.has_bias) operands.push_back(bias_of(options.mask, queries.dtype(), scores));
  if (rules.has_offsets) operands.push_back(cast(options.offsets, DType::int32));
  if (rules.has_boundaries) operands.push_back(cast(options.boundaries, DType::int32));
  if (rules.dropout > 0) {
    const auto [site, key] = reserve_for_scores(scores);
    rules.dropout_site = site;
    operands.insert(operands.end(), key.begin(), key.end());
  }
  return perform(op::Attention(rules), operands)[0];
}

}  // namespace tutti
