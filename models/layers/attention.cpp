#include "models/layers/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

int64_t groups_of(const HeadOptions& options) { return options.groups.value_or(options.heads); }

/// Of the queries, keys and values together.
int64_t projected_width(int64_t width, const HeadOptions& options) {
  const int64_t groups = groups_of(options);
  if (options.heads < 1 || width % options.heads != 0) {
    refuse("attention", fmt::format("{} heads do not divide a width of {}", options.heads, width));
  }
  if (groups < 1 || options.heads % groups != 0) {
    refuse("attention", fmt::format("{} groups do not divide {} heads", groups, options.heads));
  }
  return width + (2 * width / options.heads * groups);
}

Tensor in_heads(const Tensor& x, int64_t heads) {
  if (x.rank() != 3) refuse("attention", "it takes [N, L, width], not " + to_string(x.shape()));
  return transpose(reshape(x, {x.size(0), x.size(1), heads, x.size(2) / heads}), 1, 2);
}

}  // namespace

Tensor attend_in_heads(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       const HeadOptions& options, const Tensor& padding) {
  const auto turned = [&](const Tensor& x) {
    return options.rotary_base ? rotate_by_position(x, *options.rotary_base) : x;
  };
  AttentionOptions each{.is_causal = options.is_causal, .dropout = options.dropout};
  if (padding.defined())
    each.mask = reshape(logical_not(padding), {keys.size(0), 1, 1, keys.size(1)});
  const Tensor query_heads = turned(in_heads(queries, options.heads));
  const Tensor key_heads = turned(in_heads(keys, groups_of(options)));
  const Tensor y = attention(query_heads, key_heads, in_heads(values, groups_of(options)), each);
  return flatten(transpose(y, 1, 2), 2);
}

Tensor attend_in_heads(const Tensor& projected, const HeadOptions& options, const Tensor& padding) {
  const int64_t end = projected.size(-1);
  const int64_t shared = end / (options.heads + (2 * groups_of(options))) * groups_of(options);
  const Tensor queries = slice(projected, -1, 0, end - (2 * shared));
  const Tensor keys = slice(projected, -1, end - (2 * shared), end - shared);
  return attend_in_heads(queries, keys, slice(projected, -1, end - shared, end), options, padding);
}

MultiHeadAttention::MultiHeadAttention(int64_t width, const HeadOptions& options, Bias bias)
    : options_(options),
      out_(add<Linear>("out_proj", width, width, bias, Initial{.bias = init::constant(0)})) {
  const int64_t rows = projected_width(width, options);
  const double glorot_bound = std::sqrt(6 / static_cast<double>(rows + width));
  in_weight_ = parameter("in_proj_weight", {rows, width}, init::within(glorot_bound));
  in_weight_.set_weight_layout(WeightLayout::outputs_first);
  if (bias == Bias::yes) in_bias_ = parameter("in_proj_bias", {rows}, init::constant(0));
}

Tensors MultiHeadAttention::forward_all(const Tensors& inputs) {
  const bool has_padding = inputs.size() > 1 && inputs.back().dtype() == DType::boolean;
  const Tensor padding = has_padding ? inputs.back() : Tensor();
  const size_t sequences = inputs.size() - (has_padding ? 1 : 0);
  if (sequences != 1 && sequences != 2) {
    refuse("attention", fmt::format("it takes one or two sequences, not {}", sequences));
  }
  const Tensor bias = in_bias_.defined() ? in_bias_.value() : Tensor();
  if (sequences == 1) {
    return {out_(attend_in_heads(linear(inputs[0], in_weight_, bias), options_, padding))};
  }
  const auto project = [&](const Tensor& x, int64_t from, int64_t to) {
    return linear(x, slice(in_weight_, 0, from, to),
                  bias.defined() ? slice(bias, 0, from, to) : bias);
  };
  const int64_t rows = in_weight_.type().shape[0];
  const int64_t width = in_weight_.type().shape[1];
  const Tensor queries = project(inputs[0], 0, width);
  const Tensor keys = project(inputs[1], width, (width + rows) / 2);
  const Tensor values = project(inputs[1], (width + rows) / 2, rows);
  return {out_(attend_in_heads(queries, keys, values, options_, padding))};
}

}  // namespace tutti
