#pragma once

// Layer norm and RMSNorm.

#include "core/graph/composite.h"

namespace tutti::op {

/// (x, scale, bias; both of the shape of x from `axis` on) -> (y, mean, 1 / deviation), where the
/// statistics are over those axes, which stay with size 1. Uncentred, it is RMS norm, whose mean
/// is 0.
struct LayerNorm final : DescriptorOf<LayerNorm> {
  static constexpr std::string_view kName = "layer_norm";
  LayerNorm(int first_axis, double added_to_variance, bool centres)
      : axis(first_axis), epsilon(added_to_variance), is_centred(centres) {}
  auto attributes() const { return std::tie(axis, epsilon, is_centred); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Axes combined_axes(int rank) const override { return axes_from(axis, rank); }

  int axis;
  double epsilon;
  bool is_centred;
};

/// (dy, mean, 1 / deviation, x, scale) -> (dx, dscale, dbias)
struct LayerNormGrad final : DescriptorOf<LayerNormGrad> {
  static constexpr std::string_view kName = "layer_norm_grad";
  explicit LayerNormGrad(LayerNorm forward) : norm(std::move(forward)) {}
  auto attributes() const { return norm.attributes(); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;

  LayerNorm norm;
};

}  // namespace tutti::op
