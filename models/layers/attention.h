#pragma once

// Multi-head self- and cross-attention, with causal and padding masks, grouped-query attention
// (GQA) and rotary position embedding (RoPE).

#include "models/layers/linear.h"

#pragma GCC visibility push(default)
namespace tutti {

struct HeadOptions {
  int64_t heads = 1;
  /// Key and value heads, for grouped-query attention (GQA). By default each query head has one.
  std::optional<int64_t> groups;
  bool is_causal = false;
  std::optional<double> rotary_base;  ///< The base of rotary position embedding (RoPE).
  double dropout = 0;                 ///< Of the probabilities.
};

/// Splits queries [N, L, heads D] and keys and values [N, S, groups D] into heads, attends, and
/// joins the heads again. No query sees a key where `padding` [N, S] is true.
Tensor attend_in_heads(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       const HeadOptions& options, const Tensor& padding = {});
/// The same for queries, keys and values that are concatenated along the last axis.
Tensor attend_in_heads(const Tensor& projected, const HeadOptions& options,
                       const Tensor& padding = {});

/// Takes x [N, L, width]; then, for cross-attention, a sequence [N, S, width] to attend to; then
/// perhaps bools [N, S] that are true where that sequence, or x, is padding.
class MultiHeadAttention : public Module {
 public:
  MultiHeadAttention(int64_t width, const HeadOptions& options, Bias bias = Bias::yes);

 private:
  Tensors forward_all(const Tensors& inputs) override;

  HeadOptions options_;
  Variable in_weight_;
  Variable in_bias_;
  Linear& out_;
};

}  // namespace tutti
#pragma GCC visibility pop
