#pragma once

// The mean and the variance in one pass, as batch norm takes them in training.

#include "core/graph/composite.h"

namespace tutti::op {

/// x -> (mean, biased variance) over the axes, which stay with size 1.
struct Moments final : DescriptorOf<Moments> {
  static constexpr std::string_view kName = "moments";
  explicit Moments(Axes reduced) : axes(std::move(reduced)) {}
  auto attributes() const { return std::tie(axes); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Axes combined_axes(int /*rank*/) const override { return axes; }

  Axes axes;
};

}  // namespace tutti::op
