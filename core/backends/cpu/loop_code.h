#pragma once

// Code generation for fused elementwise ops and reductions on the CPU. The result runs on the SIMD
// interpreter of simd/vector_machine.h.

#include "core/backends/cpu/simd/vector_machine.h"
#include "core/graph/op.h"

namespace tutti::cpu {

/// A fused loop as steps of the vector machine. Its addresses are those of the loop's inputs, then
/// of its results, then of each immediate, then of a chunk for each temporary.
struct LoopCode {
  std::vector<VectorStep> steps;
  std::vector<float> immediates;
  int temporaries = 0;
};

/// How the steps are to reach one of the loop's inputs or results.
enum class Access : uint8_t {
  line,    ///< A float for each column. Also used for a reduced result, for the caller to fold.
  stream,  ///< The same, in memory that the caches are unlikely to hold.
  scalar,  ///< One float stands for a whole line.
  joined,  ///< A reduced result that is accumulated into the line that is there.
};

LoopCode translate_loop(const op::Fused& loop, const std::vector<Access>& operands,
                        const VectorMachine& machine);

}  // namespace tutti::cpu
