#pragma once

// Softmax and log-softmax along one axis.

#include "core/graph/composite.h"

namespace tutti::op {

struct Softmax final : DescriptorOf<Softmax> {
  static constexpr std::string_view kName = "softmax";
  Softmax(int along, bool is_logarithm) : axis(along), logarithm(is_logarithm) {}
  auto attributes() const { return std::tie(axis, logarithm); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Axes combined_axes(int /*rank*/) const override { return {axis}; }

  int axis;
  bool logarithm;
};

}  // namespace tutti::op
