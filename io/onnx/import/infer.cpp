#include "io/onnx/import/infer.h"

#include <fmt/format.h>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/runtime/program.h"
#include "io/onnx/import/interpreter.h"

namespace tutti::onnx_import {
namespace {

void require_fitting(const std::vector<Port>& ports, const Tensors& inputs) {
  if (ports.size() != inputs.size()) {
    Names names;
    for (const Port& port : ports) names.push_back(port.name);
    throw InputError(fmt::format("the model takes {} inputs ({}), and {} were given", ports.size(),
                                 fmt::join(names, ", "), inputs.size()));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].dtype() == inputs[i].dtype() && ports[i].admits(inputs[i].shape())) continue;
    throw InputError(fmt::format("the input '{}' must be {}, and is {}", ports[i].name,
                                 to_string(ports[i]), to_string(inputs[i].type())));
  }
}

}  // namespace

void require_runnable(const OnnxModel& model) {
  require_support(model);
  for (const Port& input : model.graph.inputs) input.dtype();
  for (const Port& output : model.graph.outputs) output.dtype();
}

Tensors infer(const OnnxModel& model, const Tensors& inputs, Backend& backend, Draws draws) {
  require_runnable(model);
  require_fitting(model.graph.inputs, inputs);
  const TrainingMode inference(false);
  Graph graph = trace(
      [&](const Tensors& x) {
        return trace_model(model, x, {.arguments = inputs, .may_draw = draws == Draws::allowed});
      },
      types_of(inputs));
  Tensors tensors;
  for (const Tensor& input : inputs) tensors.push_back(input.to(backend));
  try {
    for (const Node& node : graph.nodes) {
      if (const auto* state = op_cast<op::State>(node.op)) state->variable.move_to(backend);
    }
    Program program(std::move(graph), backend, {.streams_weights = backend.is_host()});
    tensors = program.run(tensors);
    backend.stream().synchronize();
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& stray_index) {
    throw InputError(stray_index.what());
  }
  for (Tensor& output : tensors) output = output.to(cpu_backend());
  return tensors;
}

}  // namespace tutti::onnx_import
