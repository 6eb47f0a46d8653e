#pragma once

// Scaled dot-product attention, with grouped-query attention (GQA), and its gradient. Both have
// fused kernels in the manner of FlashAttention, which do not store the scores.

#include <span>
#include "core/graph/composite.h"

namespace tutti::op {

/// Which keys a query sees, apart from a bias, and how they are weighted. See `AttentionOptions`.
struct AttentionRules {
  double scale = 1;
  bool is_causal = false;
  int64_t window = 0;  ///< 0: none.
  double dropout = 0;
  uint64_t dropout_site = 0;
  bool has_bias = false;
  bool has_finite_bias = false;  ///< Whether that may hold more than 0 and minus infinity.
  bool has_offsets = false;
  bool has_boundaries = false;

  auto operator<=>(const AttentionRules&) const = default;
};

/// Attention's operands in their order, as tensors, types or addresses. Those it lacks are empty.
template <typename T>
struct AttentionOperands {
  AttentionOperands(const AttentionRules& rules, std::span<const T> all)
      : queries(all[0]), keys(all[1]), values(all[2]) {
    auto next = all.begin() + 3;
    if (rules.has_bias) bias = *next++;
    if (rules.has_offsets) offsets = *next++;
    if (rules.has_boundaries) boundaries = *next++;
    random_key.assign(next, all.end());
  }

  T queries;       ///< [N, H, L, D]
  T keys;          ///< [N, G, S, D]. Each of the G groups serves H / G consecutive heads.
  T values;        ///< [N, G, S, E]
  T bias{};        ///< Is added to the scores [N, H, L, S]. Any of its first three sizes may be 1.
  T offsets{};     ///< int32 [N]
  T boundaries{};  ///< int32 [documents + 1]
  std::vector<T> random_key;  ///< With dropout, the operands of a `RandomBits` for the scores.
};

/// Bools that broadcast to the scores: which keys the rules let a query see. Undefined if all.
Tensor visible_keys(const AttentionRules& rules, const AttentionOperands<Tensor>& in);

/// Readies float32 operands for 16 bits. Each row of the bias gets a maximum of 0, which changes no
/// probability and keeps the digits that matter. Where the bias was low enough to absorb the
/// scores, the query becomes 0.
void level_bias(Tensor& queries, Tensor& bias);

/// `AttentionOperands` -> (y [N, H, L, E], log of each row's sum of exp [N, H, L, 1]). A query that
/// sees no key gives zeros in both. For 16-bit operands, the second result is float32.
struct Attention final : DescriptorOf<Attention> {
  static constexpr std::string_view kName = "attention";
  explicit Attention(const AttentionRules& given) : rules(given) {}
  auto attributes() const { return rules; }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  int64_t flops(const TensorTypes& operands) const override;
  Autocast autocast() const override { return Autocast::half; }
  /// The log-sum-exp is too coarse in 16 bits.
  bool keeps_float32(int result) const override { return result == 1; }
  Axes combined_axes(int rank) const override { return axes_from(1, rank); }

  std::optional<uint64_t> random_site() const override {
    return rules.dropout > 0 ? std::optional(rules.dropout_site) : std::nullopt;
  }

  AttentionRules rules;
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
  std::optional<uint64_t> random_site() const override { return attention.random_site(); }

  /// Where the operands of `Attention` start.
  static constexpr size_t kFirstForwardOperand = 3;
  Attention attention;
};

}  // namespace tutti::op
