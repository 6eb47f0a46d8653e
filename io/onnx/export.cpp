#include "io/onnx/export.h"

#include <fmt/core.h>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "io/onnx/export/translate.h"

namespace tutti {
namespace {

constexpr const char* kBatch = "batch";
constexpr const char* kSequence = "sequence";

std::vector<bool> nodes_behind_outputs(const Graph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const Value output : graph.outputs) needed[output.node] = true;
  for (int i = graph.size() - 1; i >= 0; --i) {
    if (!needed[i]) continue;
    for (const Value input : graph.nodes[i].inputs) needed[input.node] = true;
  }
  return needed;
}

/// The graph without what its outputs do not need, and with those composites decomposed that ONNX
/// has no operator for.
Graph lower(const Graph& graph) {
  const std::vector<bool> needed = nodes_behind_outputs(graph);
  const auto replay = [&](const Tensors& inputs) {
    ValueMap<Tensor> tensors(graph);
    for (int i = 0; i < graph.size(); ++i) {
      if (!needed[i]) continue;
      const Node& node = graph.nodes[i];
      const ModulePath site(node.site);
      Tensors results;
      if (const auto* input = std::get_if<op::Input>(&node.op)) {
        results = {inputs[input->index]};
      } else if (is_composite(node.op) && !has_onnx_operator(node.op)) {
        results = std::get<op::Composite>(node.op)->decompose(tensors[node.inputs]);
      } else {
        results = Trace::current()->record(node.op, tensors[node.inputs]);
      }
      for (int r = 0; r < std::ssize(results); ++r) tensors[Value{i, r}] = results[r];
    }
    return tensors[graph.outputs];
  };
  return trace(replay, graph.input_types);
}

Graph inference_graph(Module& module, TensorTypes inputs, const BatchedGraph::Extent& extent) {
  for (TensorType& input : inputs) {
    if (extent.length && input.rank() > 0) input.shape[0] = *extent.length;
    input.shape.insert(input.shape.begin(), extent.batch);
  }
  const TrainingMode inference(false);
  const Graph graph = trace([&](const Tensors& x) { return module.call(x); }, inputs);
  if (!graph.updates.empty()) {
    throw Error(fmt::format("ONNX export: inference assigns to '{}', but ONNX has no state",
                            graph.updates[0].variable.name()));
  }
  return lower(graph);
}

std::vector<OnnxBuilder::Dimension> dimensions(const BatchedGraph& graph, Value value) {
  std::vector<OnnxBuilder::Dimension> shape;
  for (int axis = 0; axis < graph.graph().type(value).rank(); ++axis) {
    const std::optional<BatchedSize> size = graph.size(value, axis);
    if (size && size->is_fixed()) {
      shape.emplace_back(size->constant());
    } else if (size == BatchedSize::batch()) {
      shape.emplace_back(kBatch);
    } else {
      shape.emplace_back(size == BatchedSize::length() ? kSequence : "");
    }
  }
  return shape;
}

void require_names(std::string_view kind, const std::vector<std::string>& names, size_t count) {
  if (names.size() == count) return;
  throw Error(fmt::format("ONNX export: the model has {} {}s, but its {}_names() gives {}", count,
                          kind, kind, names.size()));
}

void build(Module& module, const TensorTypes& samples, OnnxBuilder& model) {
  const Untraced untraced;
  const std::vector<std::string> input_names = module.input_names();
  require_names("input", input_names, samples.size());
  std::optional<int64_t> longest = module.longest_sequence();
  if (longest < BatchedGraph::kShortestLimit || samples.empty() || samples[0].rank() == 0)
    longest.reset();
  const BatchedGraph graph(
      [&](const BatchedGraph::Extent& extent) { return inference_graph(module, samples, extent); },
      longest);
  const Values& outputs = graph.graph().outputs;
  const std::vector<std::string> output_names = module.output_names();
  require_names("output", output_names, outputs.size());

  for (size_t i = 0; i < samples.size(); ++i) {
    std::vector<OnnxBuilder::Dimension> shape = {kBatch};
    shape.insert(shape.end(), samples[i].shape.begin(), samples[i].shape.end());
    if (longest && shape.size() > 1) shape[1] = kSequence;
    model.input(input_names[i], samples[i].dtype, shape);
  }
  const OnnxBuilder::Names results = translate(graph, input_names, model);
  for (size_t i = 0; i < outputs.size(); ++i) {
    model.output(output_names[i], results[i], graph.graph().type(outputs[i]).dtype,
                 dimensions(graph, outputs[i]));
  }
}

}  // namespace

void export_onnx(Module& module, const TensorTypes& samples,
                 const std::map<std::string, std::string>& metadata,
                 const std::filesystem::path& path) {
  OnnxBuilder model;
  build(module, samples, model);
  model.save(metadata, path);
}

void dry_run_onnx_export(Module& module, const TensorTypes& samples) {
  OnnxBuilder model(OnnxBuilder::Purpose::dry_run);
  build(module, samples, model);
}

}  // namespace tutti
