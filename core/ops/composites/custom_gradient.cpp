#include "core/ops/composites/custom_gradient.h"

namespace tutti {

TensorTypes op::CustomGradient::result_types(const TypeCheck& in) const {
  in.require(operand_count < std::ssize(in.operands()), "it needs a result");
  return {in.operands().begin() + operand_count, in.operands().end()};
}

Tensors op::CustomGradient::decompose(const Tensors& in) const {
  return {in.begin() + operand_count, in.end()};
}

Tensors op::CustomGradient::gradient(const BackwardPass& pass) const {
  Tensors dy;
  for (size_t i = 0; i < pass.y.size(); ++i) dy.push_back(pass.dy_or_zeros(i));
  return (*backward)({pass.x.begin(), pass.x.begin() + operand_count}, pass.y, dy);
}

}  // namespace tutti
