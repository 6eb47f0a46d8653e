// network_probe MODE MODEL IN OUT: builds the network of the YAML text MODEL for the tensor "input"
// of the safetensors file IN, and writes to OUT, by MODE:
//
//   state      its parameters and buffers
//   output     what it infers
//   gradients  in float64, a training step's "loss" and each parameter's gradient. The loss is the
//              cross-entropy if IN has a "target", and otherwise the mean of the output times the
//              cosine of each element's position.

#include <map>

#include "autograd/grad.h"
#include "core/compile/rewrite.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/checkpoint/safetensors.h"
#include "io/files/file.h"
#include "launch/config/yaml.h"
#include "models/networks/networks.h"
#include "train/loading/pretrained.h"

namespace tutti {
namespace {

DType widened(DType dtype) { return dtype == DType::float32 ? DType::float64 : dtype; }

/// Replays a graph with float64 for float32. `weights` gets what stands for each variable.
Tensor in_float64(const Graph& graph, const Tensors& inputs, std::map<Variable, Tensor>& weights) {
  Tensor output;
  replay(graph, inputs, [&](const Node& node, Tensors operands) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = cast(operands[i], widened(operands[i].dtype()));
      if (const auto* state = std::get_if<op::State>(&graph.producer(node.inputs[i]).op)) {
        operands[i] = weights.try_emplace(state->variable, operands[i]).first->second;
      }
    }
    Op op = node.op;
    if (auto* map = std::get_if<op::Map>(&op)) map->result = widened(map->result);
    Tensors results = perform(op, operands);
    if (&node == &graph.producer(graph.outputs[0])) output = results[graph.outputs[0].result];
    return results;
  });
  return output;
}

LazyTensors gradients(Module& network, const LazyTensors& batch) {
  const TrainingMode training;
  const Tensors inputs{batch.at("input").load()};
  const Graph graph = trace([&](const Tensors& x) { return network.call(x); }, types_of(inputs));
  const Variables parameters = network.parameters();
  Compiled step([&](const Tensors& x) {
    std::map<Variable, Tensor> weights;
    const Tensor y = in_float64(graph, x, weights);
    const Tensor loss =
        mean(batch.contains("target") ? cross_entropy(y, batch.at("target").load())
                                      : flatten(y) * cos(cast(iota(y.count()), y.dtype())));
    Tensors sources;
    for (const Variable& parameter : parameters) sources.push_back(weights.at(parameter));
    Tensors results = grad(loss, sources);
    results.push_back(loss);
    return results;
  });
  const Tensors results = step(inputs);
  LazyTensors named{{"loss", results.back()}};
  for (size_t i = 0; i < parameters.size(); ++i) named[parameters[i].name()] = results[i];
  return named;
}

LazyTensors probe(std::string_view mode, const Setting& settings, const LazyTensors& batch) {
  const Tensor input = batch.at("input").load();
  const TensorType sample{input.dtype(), {input.shape().begin() + 1, input.shape().end()}};
  const std::unique_ptr<Module> network = networks().create(settings, {sample});
  LazyTensors state;
  for (const Variable& variable : network->state()) state[variable.name()] = variable.lazy();
  if (mode == "state") return state;

  network->initialize(0);
  Reporter silent;
  load_weights(*network, settings, silent);
  if (mode == "gradients") return gradients(*network, batch);
  return {{"output", Compiled([&](const Tensors& x) { return network->call(x); })({input})[0]}};
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  using namespace tutti;
  if (argc != 5) return 2;
  const Setting settings =
      resolve(option::component("model", {}, networks()), parse_yaml(argv[2], {}));
  replace_safetensors(argv[4],
                      probe(argv[1], settings, open_safetensors(TensorFile(argv[3])).tensors));
}
