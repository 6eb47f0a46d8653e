#include <cmath>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// [N, L, H D] as [N, H, L, D]. Four axes are that already.
Tensor by_heads(NodeView& node, const Tensor& x, std::string_view attribute) {
  if (x.rank() == 4) {
    const int64_t heads = node.integer(attribute, 0);
    node.require(heads == 0 || heads == x.size(1), "the number of heads is not the input's");
    return x;
  }
  const int64_t heads = node.integer(attribute);
  node.require(x.rank() == 3 && heads > 0, "it takes 4 axes, or 3 and a number of heads");
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

Tensor merged_like(const Tensor& y, const Tensor& given) {
  return given.rank() == 4 ? y : flatten(transpose(y, 1, 2), 2);
}

/// What to add to the scores [N, H, L, S], or nothing.
Tensor bias_of(NodeView& node, const Tensor& queries, int64_t keys, bool is_causal) {
  Tensor bias;
  const auto restrict = [&](const Tensor& is_seen) {
    bias = where(is_seen, bias.defined() ? bias : zeros({queries.dtype(), {}}), -HUGE_VAL);
  };
  if (node.has(3)) {
    const Tensor mask = node[3];
    mask.dtype() == DType::boolean ? restrict(mask) : void(bias = cast(mask, queries.dtype()));
    if (bias.size(-1) < keys) bias = pad(bias, -1, 0, keys - bias.size(-1), -HUGE_VAL);
  }
  const Tensor key = positions(keys, 3, 4);
  Tensor query = positions(queries.size(2), 2, 4) + (node.has(4) ? node[4].size(2) : 0);
  if (node.has(6)) {
    const Tensor lengths = reshape(node[6], {queries.size(0), 1, 1, 1});
    restrict(key < lengths);
    query = query + (lengths - queries.size(2));
  }
  if (is_causal) restrict(key <= query);
  return bias;
}

/// Each group of keys or values, once for each of its heads.
Tensor repeated(const NodeView& node, const Tensor& x, int64_t heads) {
  node.require(x.size(1) > 0 && heads % x.size(1) == 0, "the groups must divide the heads");
  const Tensor copies = broadcast_to(
      unsqueeze(x, 2), {x.size(0), x.size(1), heads / x.size(1), x.size(2), x.size(3)});
  return reshape(copies, {x.size(0), heads, x.size(2), x.size(3)});
}

Tensors attend(NodeView& node) {
  const Tensor queries = by_heads(node, node[0], "q_num_heads");
  const auto with_past = [&](size_t input, size_t past) {
    const Tensor present = by_heads(node, node[input], "kv_num_heads");
    return node.has(past) ? concat({node[past], present}, 2) : present;
  };
  const Tensor keys = with_past(1, 4);
  const Tensor values = with_past(2, 5);
  const double scale = node.real("scale", 1 / std::sqrt(static_cast<double>(queries.size(3))));
  const double cap = node.real("softcap", 0);
  const int64_t shown = node.integer("qk_matmul_output_mode", 0);
  node.require(shown >= 0 && shown <= 3, "qk_matmul_output_mode must be from 0 to 3");
  node.require(size_of(node.dtype("softmax_precision", queries.dtype())) <=
                   std::max<size_t>(4, size_of(queries.dtype())),
               "a softmax_precision above float is not supported");
  const bool is_causal = node.flag("is_causal");
  const bool is_plain = cap <= 0 && !node.wants(3);
  const bool is_plainly_causal = is_causal && is_plain && !node.has(4) && !node.has(6);
  const Tensor bias = bias_of(node, queries, keys.size(2), is_causal && !is_plainly_causal);
  if (is_plain) {
    return {merged_like(attention(queries, keys, values,
                                  {bias, is_plainly_causal, scale, node.node().dropout}),
                        node[0]),
            keys, values};
  }

  const bool shows_between = node.wants(3) && shown == 1;
  node.require(!(bias.defined() && cap > 0) && !(shows_between && (bias.defined() || cap > 0)),
               "releases of ONNX disagree on whether softcap or the mask comes first, so what "
               "depends on that is not supported");
  const Tensor scores = matmul(queries, transpose(repeated(node, keys, queries.size(1)))) * scale;
  Tensor logits = cap > 0 ? tanh(scores / cap) * cap : scores;
  if (bias.defined()) logits = logits + broadcast_to(bias, logits.shape());
  const Tensor is_blind = equal(max(logits, {-1}, KeepAxes::yes), -HUGE_VAL);
  const Tensor weights = where(is_blind, 0, softmax(where(is_blind, 0, logits)));
  const Tensor y = matmul(weights, repeated(node, values, queries.size(1)));
  return {merged_like(y, node[0]), keys, values,
          shown == 3   ? weights
          : shown == 2 ? logits
                       : scores};
}

Tensor rotate(NodeView& node) {
  const Tensor x = by_heads(node, node[0], "num_heads");
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const int64_t turned = given == 0 ? x.size(3) : given;
  node.require(turned > 0 && turned % 2 == 0 && turned <= x.size(3),
               "it rotates an even number of a head's elements");
  const auto table = [&](size_t input) {
    const Tensor angles =
        node.has(3) ? take(node.ranked(input, 2), 0, node.ranked(3, 2)) : node.ranked(input, 3);
    return unsqueeze(slice(angles, -1, 0, turned / 2), 1);
  };
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const bool is_interleaved = node.flag("interleaved");
  const Tensor a = is_interleaved ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, turned / 2);
  const Tensor b = is_interleaved ? slice(x, 3, 1, turned, 2) : slice(x, 3, turned / 2, turned);
  const Tensor pairs =
      stack({(cosines * a) - (sines * b), (sines * a) + (cosines * b)}, is_interleaved ? 4 : 3);
  Tensors parts{flatten(pairs, 3)};
  if (turned < x.size(3)) parts.push_back(slice(x, 3, turned, x.size(3)));
  return merged_like(concat(parts, 3), node[0]);
}

}  // namespace

Operators transformers() {
  return {
      {.name = "Attention",
       .lower = attend,
       .settings = {3},
       .limits = "not `softcap` with a mask, nor the scores between the two, whose order ONNX has "
                 "changed; no sliding window"},
      {.name = "RotaryEmbedding", .lower = rotate, .settings = {1, 2}},
  };
}

}  // namespace tutti::onnx_import
