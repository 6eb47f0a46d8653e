// What a graph draws by itself stays random in evaluation and in the export, unlike its dropout.

#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

const OnnxNode* maker_of(const OnnxGraph& graph, const std::string& name) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const OnnxNode& node) {
    return std::ranges::count(node.outputs, name) > 0;
  });
  return found != graph.nodes.end() ? &*found : nullptr;
}

/// The constant of one element that has this name, or else an undefined tensor.
Tensor number_named(const OnnxGraph& graph, const std::string& name) {
  Tensor data;
  const auto stored = std::ranges::find(graph.initializers, name, &Stored::name);
  if (stored != graph.initializers.end()) data = stored->tensor();
  if (const OnnxNode* maker = maker_of(graph, name); maker != nullptr && maker->type == "Constant")
    data = maker->attribute("value", Tensor());
  return data.defined() && data.count() == 1 ? data : Tensor();
}

/// Visits each node with the graphs that it is nested in, outermost first.
template <typename Visit>
void walk(std::vector<const OnnxGraph*> graphs, const Visit& visit) {
  for (const OnnxNode& node : graphs.back()->nodes) {
    visit(node, graphs);
    for (const auto& [name, attribute] : node.attributes) {
      const auto* inner = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute);
      if (inner == nullptr) continue;
      graphs.push_back(inner->get());
      walk(graphs, visit);
      graphs.pop_back();
    }
  }
}

/// `like` and `p`, if a node ends `Cast(RandomUniformLike(like) < p) / p`.
std::optional<std::pair<std::string, Tensor>> survival_of(const OnnxGraph& graph,
                                                          const OnnxNode& end) {
  const OnnxNode* node = &end;
  const auto steps_back_to = [&](std::string_view type, size_t operands) {
    node = maker_of(graph, node->inputs[0]);
    return node != nullptr && node->type == type && node->inputs.size() == operands;
  };
  if (end.type != "Div" || end.inputs.size() != 2 || !steps_back_to("Cast", 1) ||
      !steps_back_to("Less", 2)) {
    return std::nullopt;
  }
  const Tensor bound = number_named(graph, node->inputs[1]);
  const Tensor p = number_named(graph, end.inputs[1]);
  if (!steps_back_to("RandomUniformLike", 1) || node->attribute("low", 0.0) != 0 ||
      node->attribute("high", 1.0) != 1 || !bound.defined() || !p.defined() || p.rank() > 0 ||
      bound.values() != p.values() || !(p.values()[0] > 0 && p.values()[0] <= 1)) {
    return std::nullopt;
  }
  return std::pair(node->inputs[0], p);
}

}  // namespace

void require_inner_inference_form(const OnnxGraph& graph) {
  walk({&graph}, [](const OnnxNode& node, const std::vector<const OnnxGraph*>& graphs) {
    const auto has_it_off = [&](const OnnxGraph* each) {
      const Tensor mode = number_named(*each, node.inputs[2]);
      return mode.defined() && mode.values()[0] == 0;
    };
    if (graphs.size() == 1) return;
    const bool drops = node.type == "Dropout" && node.inputs.size() > 2 &&
                       !node.inputs[2].empty() && std::ranges::none_of(graphs, has_it_off);
    if (!drops && node.attribute("training_mode", int64_t{0}) == 0) return;
    throw InputError(
        fmt::format("'{}' is in training mode inside a branch or a loop, and would stay so in the "
                    "export; export that module in eval mode",
                    node.label()));
  });
}

void stochastic_depth_to_dropout(OnnxModel& model) {
  constexpr int kRatioIsAnInput = 12;
  if (model.opset < kRatioIsAnInput) return;
  OnnxGraph& graph = model.graph;
  GraphEditor editor(graph);
  for (size_t i = 0, count = graph.nodes.size(); i < count; ++i) {
    const auto found = survival_of(graph, graph.nodes[i]);
    if (!found) continue;
    const auto& [like, p] = *found;
    const std::string one = editor.store("/tutti/one", Tensor::scalar(1, p.dtype()));
    const std::string ratio =
        editor.store("/tutti/ratio", Tensor::scalar(1 - p.values()[0], DType::float32));
    const std::string gains = editor.add("Expand", {one, editor.add("Shape", {like})});
    graph.nodes[i].type = "Dropout";
    graph.nodes[i].inputs = {gains, ratio};
  }
  sort_nodes(graph);
  prune_nodes(graph);
}

Names random_nodes(const OnnxGraph& graph) {
  Names labels;
  walk({&graph}, [&](const OnnxNode& node, const auto& /*graphs*/) {
    if (node.type == "Bernoulli" || node.type.starts_with("Random")) labels.push_back(node.label());
  });
  return labels;
}

}  // namespace tutti::onnx_import
