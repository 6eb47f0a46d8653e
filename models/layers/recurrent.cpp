#include "models/layers/recurrent.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

CellWeights values_of(const std::array<Variable, 4>& weights) {
  if (!weights[2].defined()) return {weights[0], weights[1]};
  return {weights[0], weights[1], weights[2], weights[3]};
}

/// The order in which one direction takes the steps of [T, N, ...]. Any padding comes last, where
/// it can change nothing.
class StepOrder {
 public:
  StepOrder(const Tensor& padding, bool is_backward) : is_backward_(is_backward) {
    if (!padding.defined()) return;
    const int64_t length = padding.size(1);
    const Tensor steps = iota(length);
    const Tensor order = argsort(where(padding, length, is_backward ? -steps : steps), 1);
    order_ = unsqueeze(transpose(order), 2);
    inverse_ = unsqueeze(transpose(argsort(order, 1)), 2);
  }

  Tensor apply(const Tensor& x) const { return moved(x, order_); }
  Tensor undo(const Tensor& x) const { return moved(x, inverse_); }

 private:
  Tensor moved(const Tensor& x, const Tensor& index) const {
    if (index.defined()) return gather(x, 0, index);
    return is_backward_ ? flip(x, 0) : x;
  }

  bool is_backward_;
  Tensor order_;
  Tensor inverse_;
};

}  // namespace

Recurrent::Recurrent(Cell cell, int64_t inputs, int64_t units, const RecurrentOptions& options)
    : cell_(cell),
      units_(units),
      directions_(options.is_bidirectional ? 2 : 1),
      dropout_(options.dropout) {
  const int64_t rows = gate_count(cell) * units;
  for (int64_t i = 0; i < options.depth * directions_; ++i) {
    const auto own = [&](std::string_view stem, Shape shape) {
      const char* suffix = i % directions_ == 1 ? "_reverse" : "";
      return parameter(fmt::format("{}_l{}{}", stem, i / directions_, suffix), std::move(shape),
                       init::by_fan_in(units));
    };
    std::array<Variable, 4>& weights = weights_.emplace_back();
    weights[0] = own("weight_ih", {rows, i < directions_ ? inputs : directions_ * units});
    weights[1] = own("weight_hh", {rows, units});
    for (const int matrix : {0, 1}) weights[matrix].set_weight_layout(WeightLayout::outputs_first);
    if (options.bias == Bias::no) continue;
    weights[2] = own("bias_ih", {rows});
    weights[3] = own("bias_hh", {rows});
  }
}

TensorTypes Recurrent::memory_types() const {
  return TensorTypes(carried_count(cell_), {DType::float32, {std::ssize(weights_), units_}});
}

Tensors Recurrent::forward_all(const Tensors& inputs) {
  const bool has_padding = inputs.size() == 2 && inputs[1].dtype() == DType::boolean;
  if ((inputs.size() != 1 && !has_padding && std::ssize(inputs) != 1 + carried_count(cell_)) ||
      inputs[0].rank() != 3) {
    refuse("recurrent",
           "it takes x [N, T, width]: alone, with its padding, or with all of its memory");
  }
  const Tensor padding = has_padding ? inputs[1] : Tensor();
  const Tensors memory(inputs.begin() + (has_padding ? 2 : 1), inputs.end());
  std::vector<StepOrder> orders;
  for (int64_t i = 0; i < directions_; ++i) orders.emplace_back(padding, i == 1);
  std::vector<Tensors> remembered(memory.size());
  Tensor y = inputs[0];
  for (int64_t layer = 0; layer < std::ssize(weights_); layer += directions_) {
    // Dropout draws sample by sample, so it comes before time is put first.
    const Tensor steps = transpose(layer > 0 ? dropout(y, dropout_) : y, 0, 1);
    Tensors directions;
    for (int64_t i = layer; i < layer + directions_; ++i) {
      const StepOrder& order = orders[i - layer];
      Tensors first;
      for (const Tensor& all : memory) first.push_back(select(all, 1, i));
      const Recurred run = recur(cell_, order.apply(steps), values_of(weights_[i]), first);
      directions.push_back(order.undo(run.states));
      for (size_t k = 0; k < memory.size(); ++k) remembered[k].push_back(run.last[k]);
    }
    y = transpose(concat(directions, 2), 0, 1);
  }
  Tensors outputs{has_padding ? where(unsqueeze(padding, 2), 0, y) : y};
  for (const Tensors& layers : remembered) outputs.push_back(stack(layers, 1));
  return outputs;
}

}  // namespace tutti
