#pragma once

// The kinds of recurrent cell (RNN, GRU, LSTM), shared by the ops, the layers and ONNX.

#include <cstdint>

#pragma GCC visibility push(default)
namespace tutti {

/// What one step of a recurrent layer computes, as PyTorch defines it. A GRU's gates are in the
/// order reset, update, new, and an LSTM's in the order input, forget, cell, output.
enum class Cell : uint8_t { tanh, relu, gru, lstm };

constexpr int64_t gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

/// How many tensors go from one step to the next: the hidden state, and an LSTM's cell state.
constexpr int64_t carried_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

/// How many more of each step's tensors the gradient needs, beside the state.
constexpr int64_t saved_count(Cell cell) { return gate_count(cell) > 1 ? gate_count(cell) + 1 : 0; }

}  // namespace tutti
#pragma GCC visibility pop
