#pragma once

#include "core/cpu/vector_machine.h"
#include "core/op.h"

namespace tutti::cpu {

/// A fused loop as steps of the vector machine. Its addresses are those of the loop's inputs, then
/// of its results, then of each immediate, then of a chunk for each temporary. A result that is
/// reduced is stored whole, for the caller to fold.
struct LoopCode {
  std::vector<VectorStep> steps;
  std::vector<float> immediates;
  int temporaries = 0;
};

/// `is_scalar` says of each input whether one float stands for a whole line.
LoopCode translate_loop(const op::Fused& loop, const std::vector<bool>& is_scalar,
                        const VectorMachine& machine);

}  // namespace tutti::cpu
