#pragma once

// How a user's `CustomFunction` enters the graph.

#include "core/graph/composite.h"
#include "core/graph/function.h"

namespace tutti::op {

/// (the operands of a user's function, its results) -> those results. Their gradients go to the
/// operands through `backward`, and not through the ops that made them.
struct CustomGradient final : DescriptorOf<CustomGradient> {
  static constexpr std::string_view kName = "custom_gradient";
  CustomGradient(std::string function, int operands, std::shared_ptr<const Backward> rule)
      : label(std::move(function)), operand_count(operands), backward(std::move(rule)) {}
  auto attributes() const { return std::tie(label, operand_count, backward); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  std::string name() const override { return label; }
  Axes combined_axes(int /*rank*/) const override { return {}; }

  std::string label;
  int operand_count;
  std::shared_ptr<const Backward> backward;
};

}  // namespace tutti::op
