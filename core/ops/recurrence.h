#pragma once

// One direction of one RNN, GRU or LSTM layer as a function. models/layers/recurrent.h stacks them.

#include "core/base/cell.h"
#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// For G gates of H units on I inputs. The biases may be undefined.
struct CellWeights {
  Tensor input;        ///< [G H, I]
  Tensor hidden;       ///< [G H, H]
  Tensor input_bias;   ///< [G H]
  Tensor hidden_bias;  ///< [G H]
};

struct Recurred {
  Tensor states;  ///< [T, N, H]
  Tensors last;   ///< The last state [N, H], and an LSTM's last cell.
};

/// Runs a cell over x [T, N, I]. `first` is shaped like `Recurred::last`, or is empty for zeros.
Recurred recur(Cell cell, const Tensor& x, const CellWeights& weights, const Tensors& first = {});

}  // namespace tutti
#pragma GCC visibility pop
