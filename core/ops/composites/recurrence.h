#pragma once

// A whole sequence through an RNN, a GRU or an LSTM, and its gradient.

#include "core/base/cell.h"
#include "core/graph/composite.h"

namespace tutti::op {

/// One direction of one recurrent layer with G gates of H units.
///
/// It takes x [T, N, I], the input weight [G H, I], the hidden weight [G H, H], their two biases,
/// the first state [N, H], and an LSTM's first cell. It gives the states [T, N, H], an LSTM's last
/// cell, and then, for `RecurrenceGrad`, more of [T, N, H]: each gate of a GRU or an LSTM, and last
/// the hidden state's term in a GRU's new gate, or an LSTM's cells.
struct Recurrence final : DescriptorOf<Recurrence> {
  static constexpr std::string_view kName = "recurrence";
  explicit Recurrence(Cell kind) : cell(kind) {}
  auto attributes() const { return std::tie(cell); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Tensors gradient(const BackwardPass& pass) const override;
  Autocast autocast() const override { return Autocast::decomposed; }
  Axes combined_axes(int /*rank*/) const override { return {0, 2}; }

  Cell cell;
};

/// (the gradients of the states and of an LSTM's last cell, the results of `Recurrence`, its
/// operands) -> the gradient of each of those operands
struct RecurrenceGrad final : DescriptorOf<RecurrenceGrad> {
  static constexpr std::string_view kName = "recurrence_grad";
  explicit RecurrenceGrad(Cell kind) : cell(kind) {}
  auto attributes() const { return std::tie(cell); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  Autocast autocast() const override { return Autocast::decomposed; }

  Cell cell;
};

}  // namespace tutti::op
