// Outside a trace, an op runs at once as a program of one node.

#include <fmt/core.h>
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

/// The device of an op's operands. Numbers on the host go wherever they are needed.
Backend& common_backend(const Op& op, const Tensors& operands) {
  Backend* backend = nullptr;
  TensorType placed;
  for (const Tensor& operand : operands) {
    if (is_host_number(operand)) continue;
    Backend* own = operand.backend().is_host() ? &cpu_backend() : &operand.backend();
    if (backend != nullptr && backend != own) {
      refuse(name_of(op),
             fmt::format(
                 "the operands are on different devices: {} on {} and {} on {}; move one with to()",
                 to_string(placed), backend->name(), to_string(operand.type()), own->name()));
    }
    placed = operand.type();
    backend = own;
  }
  return backend != nullptr ? *backend : cpu_backend();
}

}  // namespace

Tensors run_eagerly(Op op, const Tensors& operands) {
  Backend& backend = common_backend(op, operands);
  Tensors arguments;
  Graph graph;
  {
    Trace trace;
    Tensors traced = operands;
    for (Tensor& operand : traced) {
      if (is_host_number(operand)) continue;
      arguments.push_back(operand);
      operand = trace.input(operand.type(), operand.layout());
    }
    graph = trace.finish(trace.record(std::move(op), traced));
  }
  // Simplifying would remove a copy, and one op leaves nothing else to gain.
  Program program(std::move(graph), backend, {.simplify = false});
  const Tensors& results = program.run(arguments);
  backend.stream().synchronize();
  return results;
}

}  // namespace tutti
