#pragma once

// Cross-entropy of logits against class numbers, without storing the probabilities.

#include "core/graph/composite.h"

namespace tutti::op {

/// (logits [N, C], integer labels [N, 1]) -> (losses [N, 1], log of each row's sum of exp [N, 1]).
/// A row with a negative label has no target, and a loss of 0.
struct CrossEntropy final : DescriptorOf<CrossEntropy> {
  static constexpr std::string_view kName = "cross_entropy";
  CrossEntropy() = default;
  static auto attributes() { return std::tuple(); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Axes combined_axes(int /*rank*/) const override { return {1}; }
};

/// (the losses' gradient, logits, labels, log of each row's sum of exp) -> dlogits
struct CrossEntropyGrad final : DescriptorOf<CrossEntropyGrad> {
  static constexpr std::string_view kName = "cross_entropy_grad";
  CrossEntropyGrad() = default;
  static auto attributes() { return std::tuple(); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
};

}  // namespace tutti::op
