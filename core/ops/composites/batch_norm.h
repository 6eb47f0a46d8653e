#pragma once

// Batch norm with given statistics.

#include "core/graph/composite.h"

namespace tutti::op {

/// (x [N, C, ...], scale, bias, mean, variance; each [C]) -> y
struct BatchNorm final : DescriptorOf<BatchNorm> {
  static constexpr std::string_view kName = "batch_norm";
  explicit BatchNorm(double added_to_variance) : epsilon(added_to_variance) {}
  auto attributes() const { return std::tie(epsilon); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Axes combined_axes(int rank) const override { return axes_from(1, rank); }

  double epsilon;
};

}  // namespace tutti::op
