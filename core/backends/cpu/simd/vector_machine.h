#pragma once

// An interpreter whose accumulator is eight vector registers: a *chunk* of floats. Each step does
// one thing to the chunk and jumps to the next step with the chunk still in registers. So a whole
// expression runs between one load and one store, nearly as compiled code would, and arithmetic
// overlaps the wait for memory. A bool is 0 or 1.

#include "core/base/scalar_op.h"

namespace tutti::cpu {

/// Where a step finds an operand.
struct Slot {
  int32_t index = 0;        ///< Into the addresses that `run` takes.
  int32_t column_mask = 0;  ///< All ones if it moves along with the chunk.
  bool is_scalar = false;   ///< One float stands for all.
};

struct VectorStep {
  void (*handler)() = nullptr;
  std::array<Slot, 2> slots;
  FloatLoop loop = nullptr;  ///< The scalar loop of an op that has no vector form.
};

struct VectorMachine {
  int64_t chunk;  ///< In floats.

  VectorStep (*load)(Slot from);
  VectorStep (*store)(Slot to);
  /// Reduces the accumulator into the value that the slot holds.
  VectorStep (*join)(Reduction reduction, Slot to);
  /// Prefetches what later chunks will find in the slot.
  VectorStep (*fetch)(Slot from);
  /// The accumulator is operand number `position`, and the others follow in their order.
  VectorStep (*apply)(ScalarOp op, int position, std::array<Slot, 2> others);
  /// Applies a function of one operand.
  VectorStep (*call)(FloatLoop loop);
  VectorStep end;

  /// Runs the steps on each chunk of a line of floats.
  void (*run)(const VectorStep* steps, float* const* addresses, int64_t width);
};

/// The machine for this CPU's instruction set.
VectorMachine vector_machine();

}  // namespace tutti::cpu
