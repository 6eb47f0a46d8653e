#pragma once

// Stacked and bidirectional recurrent layers, built on core/ops/recurrence.h.

#include <array>

#include "core/base/cell.h"
#include "models/layers/linear.h"

#pragma GCC visibility push(default)
namespace tutti {

struct RecurrentOptions {
  int64_t depth = 1;
  bool is_bidirectional = false;
  double dropout = 0;  ///< Between the layers.
  Bias bias = Bias::yes;
};

/// PyTorch's `RNN`, `GRU` or `LSTM`, with the batch first everywhere: x [N, T, inputs] gives
/// [N, T, directions * units]. Its memory is the state [N, depth * directions, units], and an
/// LSTM's cell. In place of that it may take bools [N, T] that are true where x is padding. It
/// passes over those steps, and gives zeros there.
class Recurrent : public Module {
 public:
  Recurrent(Cell cell, int64_t inputs, int64_t units, const RecurrentOptions& options = {});

  TensorTypes memory_types() const override;

 private:
  Tensors forward_all(const Tensors& inputs) override;

  Cell cell_;
  int64_t units_;
  int64_t directions_;
  double dropout_;
  /// The members of `CellWeights`, for each direction of each layer.
  std::vector<std::array<Variable, 4>> weights_;
};

}  // namespace tutti
#pragma GCC visibility pop
