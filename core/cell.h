#pragma once

#include <cstdint>

namespace tutti {

/// What one step of a recurrent layer computes, as PyTorch defines it. A GRU's gates lie in the
/// order reset, update, new, and an LSTM's in the order input, forget, cell, output.
enum class Cell : uint8_t { tanh, relu, gru, lstm };

constexpr int64_t gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

}  // namespace tutti
