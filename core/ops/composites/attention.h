#pragma once

// Scaled dot-product attention, with grouped-query attention (GQA), and its gradient. Both have
// fused kernels in the manner of FlashAttention, which do not store the scores.

#include "core/graph/composite.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::op {

/// (queries [N, H, L, D], keys [N, G, S, D], values [N, G, S, E], and perhaps a bias [N, H, L, S]
/// to add to the scores) -> (y [N, H, L, E], log of each row's sum of exp [N, H, L, 1]). Each of
/// the G groups serves H / G consecutive heads. A query that sees no key gives zeros in both. For
/// 16-bit operands, the second result is float32.
struct Attention final : DescriptorOf<Attention> {
  static constexpr std::string_view kName = "attention";
  Attention(double of_scores, bool hides_later_keys)
      : scale(of_scores), is_causal(hides_later_keys) {}
  auto attributes() const { return std::tie(scale, is_causal); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  int64_t flops(const TensorTypes& operands) const override;
  Autocast autocast() const override { return Autocast::half; }
  /// The log-sum-exp is too coarse in 16 bits.
  bool keeps_float32(int result) const override { return result == 1; }
  Axes combined_axes(int rank) const override { return axes_from(1, rank); }

  double scale;
  bool is_causal;  ///< Query i sees keys 0 to i.
};

/// (dy, the results of `Attention`, its operands) -> (dqueries, dkeys, dvalues)
struct AttentionGrad final : DescriptorOf<AttentionGrad> {
  static constexpr std::string_view kName = "attention_grad";
  explicit AttentionGrad(Attention forward) : attention(std::move(forward)) {}
  auto attributes() const { return attention.attributes(); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  int64_t flops(const TensorTypes& operands) const override;
  Autocast autocast() const override { return Autocast::half; }

  Attention attention;
};

}  // namespace tutti::op
#pragma GCC visibility pop
