#include "io/onnx/import/restore/traced_lengths.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace tutti::onnx_import {
namespace {

std::optional<double> literal_of(const std::string& value, const UseIndex& index) {
  const OnnxNode* maker = index.maker_of(value);
  if (maker == nullptr || !maker->is({"Constant"})) return std::nullopt;
  const Tensor data = maker->attribute("value", Tensor());
  return data.defined() && data.count() == 1 ? std::optional(data.values()[0]) : std::nullopt;
}

bool sums_batch(const OnnxNode& node, const UseIndex& index) {
  if (node.type.ends_with("Loss")) return node.attribute("reduction", std::string()) == "sum";
  if (!node.is({"ReduceSum"})) return false;
  return node.inputs.size() > 1 ? literal_of(node.inputs[1], index) == 0
                                : node.attribute("axes", Shape{0}) == Shape{0};
}

}  // namespace

void find_traced_lengths(const OnnxGraph& graph, std::vector<Obstacle>& obstacles) {
  const auto is_dynamic = [](const Port& input) {
    return input.shape && !input.shape->empty() &&
           !std::holds_alternative<int64_t>(input.shape->front());
  };
  const UseIndex index(graph);
  std::set<std::string> batched;
  for (const Port& input : graph.inputs) {
    if (is_dynamic(input)) batched.insert(input.name);
  }
  // Each sum over the batch that is only scaled or added to, with the whole number that divides it.
  std::map<std::string, std::optional<double>> totals;
  for (const OnnxNode& node : graph.nodes) {
    const auto is_batched = [&](const std::string& name) { return batched.contains(name); };
    if (std::ranges::none_of(node.inputs, is_batched)) continue;
    batched.insert(node.outputs.begin(), node.outputs.end());
    const OnnxNode* before = index.maker_of(node.inputs[0]);
    if (sums_batch(node, index) && (before == nullptr || !before->is({"Concat"})))
      totals[node.outputs[0]];
    if (!node.is({"Add", "Sub", "Neg", "Sqrt", "Mul", "Div"})) continue;
    if (node.is({"Mul", "Div"}) && std::ranges::all_of(node.inputs, is_batched)) continue;
    for (const std::string& input : node.inputs) {
      const auto total = totals.find(input);
      if (total == totals.end()) continue;
      std::optional<double>& divisor = totals[node.outputs[0]];
      const std::optional<double> own = literal_of(node.inputs.back(), index);
      if (total->second) divisor = total->second;
      if (node.is({"Div"}) && own >= 1 && own == std::round(own.value_or(0))) divisor = own;
    }
  }
  for (const Port& output : graph.outputs) {
    const auto total = totals.find(output.name);
    // A sum along the first axis may also be that of a stack, such as an ensemble's.
    const bool is_number =
        !output.shape || std::ranges::all_of(*output.shape, [](const auto& size) {
          return size == Port::Dimension(int64_t{1});
        });
    if (total == totals.end() || !total->second || !is_number) continue;
    obstacles.push_back(
        {output.name,
         {},
         fmt::format("'{}' has a sum over the batch that is divided by {}, which is how this "
                     "exporter writes len(x); divide by x.size(0), or multiply by a fraction if "
                     "the number is meant",
                     output.name, total->second.value_or(0))});
  }
}

}  // namespace tutti::onnx_import
