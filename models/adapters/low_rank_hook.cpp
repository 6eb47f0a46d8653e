#include "models/adapters/low_rank_hook.h"

#include "core/ops/ops.h"

namespace tutti {

Tensor LowRankUpdate::merged_into(const Tensor& weight, WeightLayout layout) const {
  const Tensor change = matmul(up * scale, down);
  return weight +
         reshape(layout == WeightLayout::inputs_first ? transpose(change) : change, weight.shape());
}

LazyTensor LowRankUpdate::merged_into(const LazyTensor& weight, WeightLayout layout) const {
  const int64_t width = weight.count() / weight.shape()[0];
  const auto merge = [*this, layout, width](int64_t first, const Tensor& range) {
    const Tensor a = down.lazy().cast(DType::float32).load();
    const Tensor b = up.lazy().cast(DType::float32).load() * scale;
    const bool is_turned = layout == WeightLayout::inputs_first;
    const Tensor rows = slice(is_turned ? transpose(a) : b, 0, first / width,
                              ceil_div(first + range.count(), width));
    const Tensor change = flatten(matmul(rows, is_turned ? transpose(b) : a));
    return range + slice(change, 0, first % width, (first % width) + range.count());
  };
  return weight.cast(DType::float32).map(DType::float32, merge);
}

Tensor LowRankHook::on_read(const Variable& variable, const Tensor& value) {
  const auto found = updates_.find(variable);
  if (found == updates_.end()) return value;
  const LowRankUpdate& update = found->second;
  Tensor merged = update.merged_into(value, variable.weight_layout());
  const Tensor up = update.up * update.scale;
  remember(merged, variable.weight_layout() == WeightLayout::inputs_first
                       ? Factored{value, transpose(update.down), transpose(up)}
                       : Factored{value, up, update.down});
  return merged;
}

Tensors LowRankHook::on_op(Op op, const Tensors& operands) {
  const Factored* first = operands.empty() ? nullptr : factors_of(operands[0]);
  const Factored* second = operands.size() == 2 ? factors_of(operands[1]) : nullptr;
  if (is<op::MatMul>(op) && second != nullptr) {
    const Tensor& x = operands[0];
    return {matmul(x, second->base) + matmul(matmul(x, second->left), second->right)};
  }
  if (is<op::MatMul>(op) && first != nullptr) {
    const Tensor& x = operands[1];
    return {matmul(first->base, x) + matmul(first->left, matmul(first->right, x))};
  }
  if (const auto* window = op_cast<op::Conv>(op);
      window != nullptr && window->groups == 1 && second != nullptr) {
    // A is a bank of `rank` filters, and B mixes their results with a window of 1.
    Shape filters = second->base.shape();
    filters[0] = second->right.size(0);
    Shape mixing = second->left.shape();
    mixing.resize(filters.size(), 1);
    const Tensor thin = perform(op, {operands[0], reshape(second->right, filters)})[0];
    return {perform(op, {operands[0], second->base})[0] +
            conv(thin, reshape(second->left, mixing))};
  }
  std::optional<Factored> carried = first != nullptr ? carried_through(op, *first) : std::nullopt;
  Tensors results = TraceHook::on_op(std::move(op), operands);
  if (carried) remember(results[0], std::move(*carried));
  return results;
}

const LowRankHook::Factored* LowRankHook::factors_of(const Tensor& x) const {
  const auto found = x.is_traced() ? factored_.find(hooked_trace().value(x).node) : factored_.end();
  return found != factored_.end() ? &found->second : nullptr;
}

void LowRankHook::remember(const Tensor& x, Factored factors) {
  factored_[hooked_trace().value(x).node] = std::move(factors);
}

std::optional<LowRankHook::Factored> LowRankHook::carried_through(const Op& op, const Factored& x) {
  const auto applied = [&](const Tensor& part) { return perform(op, {part})[0]; };
  if (const auto* map = op_cast<op::Map>(op); map != nullptr && map->scalar == ScalarOp::cast)
    return Factored{applied(x.base), applied(x.left), applied(x.right)};
  if (x.base.rank() != 2) return std::nullopt;
  if (const auto* swap = op_cast<op::Transpose>(op); swap != nullptr && swap->order[0] == 1)
    return Factored{applied(x.base), applied(x.right), applied(x.left)};
  const auto* part = op_cast<op::Slice>(op);
  if (part == nullptr) return std::nullopt;
  return part->axis == 0 ? Factored{applied(x.base), applied(x.left), x.right}
                         : Factored{applied(x.base), x.left, applied(x.right)};
}

}  // namespace tutti
