#pragma once

// The compiler's last stage: from a scheduled graph to the list of kernel launches that a `Program`
// runs.

#include <algorithm>
#include <optional>

#include "core/compile/options.h"
#include "core/compile/plan_memory.h"
#include "core/graph/routine.h"

namespace tutti {

/// One launch of a program.
struct Step {
  Kernel kernel;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  Place workspace;
  int node = -1;                       ///< What it computes; -1 for a closing copy to a variable.
  const Routine* in_flight = nullptr;  ///< A call-out that is in flight, to poll afterwards.
  int64_t bytes = 0;                   ///< That it reads and writes, with each operand once.

  /// `address` finds a `Place`, and `operands` has room for all the step's pointers.
  template <typename Address>
  void launch(const Address& address, std::span<std::byte*> operands, Stream& stream) const {
    const auto first_output = std::ranges::transform(inputs, operands.begin(), address).out;
    const auto end = std::ranges::transform(outputs, first_output, address).out;
    kernel.launch(
        {{operands.begin(), first_output}, {first_output, end}, address(workspace), &stream});
  }
};

struct Executable {
  std::vector<Step> steps;
  std::vector<Step> prologue;  ///< Of a loop's body: what runs once, before its first iteration.
  size_t arena_bytes = 0;
};

/// Gets each node's kernel from the back end, plans memory around their workspaces, and lists the
/// launches. Pads and concatenations become strided copies, so no back end has kernels for them.
///
/// If the graph is a loop's body, its inputs from `first_invariant` on are the same at each run.
Executable bind_kernels(const Graph& graph, Backend& backend, const CompileOptions& options,
                        std::optional<int> first_invariant = std::nullopt);

}  // namespace tutti
