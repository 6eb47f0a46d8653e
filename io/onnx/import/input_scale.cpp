#include "io/onnx/import/input_scale.h"

#include <algorithm>
#include <cmath>

#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

/// The first element of an initialiser or of a `Constant` node that has at most one a channel.
std::optional<double> number_in(const OnnxGraph& graph, const UseIndex& index,
                                const std::string& name) {
  constexpr int64_t kMostChannels = 4;
  const auto stored = std::ranges::find(graph.initializers, name, &Stored::name);
  const OnnxNode* maker = index.maker_of(name);
  Tensor value;
  if (stored != graph.initializers.end() && stored->data().count() <= kMostChannels)
    value = stored->tensor();
  if (maker != nullptr && maker->is({"Constant"})) value = maker->attribute("value", Tensor());
  if (!value.defined() || value.count() == 0 || value.count() > kMostChannels) return std::nullopt;
  return value.values()[0];
}

bool takes_values(const Use& use) { return !use.is({"Shape", "Size"}); }

}  // namespace

bool rescales_levels(const OnnxGraph& graph) {
  const UseIndex index(graph);
  std::string name = graph.inputs.at(0).name;
  for (size_t step = 0; step < graph.nodes.size(); ++step) {
    const Uses& readers = index.readers_of(name);
    const auto use = std::ranges::find_if(readers, takes_values);
    if (use == readers.end()) return false;
    if (use->is({"Mul"}) || (use->is({"Div"}) && use->input == 0)) {
      const double factor =
          number_in(graph, index, use->node->inputs.at(1 - use->input)).value_or(1);
      const double divisor = use->is({"Div"}) ? factor : 1 / factor;
      return divisor > 127 && divisor < 257;
    }
    if (use->is({"Add", "Sub"})) {
      // No mean of pixels from 0 to 1 is near this.
      constexpr double kLeastMeanLevel = 2;
      const double mean =
          std::abs(number_in(graph, index, use->node->inputs.at(1 - use->input)).value_or(0));
      if (mean > kLeastMeanLevel && mean < 256) return true;
    }
    if (!use->is({"Transpose", "Cast", "Identity", "Resize", "Reshape", "Flatten", "Slice",
                  "Gather", "Concat", "Pad", "Add", "Sub"}))
      return false;
    name = use->node->outputs.at(0);
  }
  return false;
}

bool begins_by_normalizing(const OnnxGraph& graph) {
  const UseIndex index(graph);
  for (std::string name = graph.inputs.at(0).name;;) {
    const Uses& readers = index.readers_of(name);
    const auto use = std::ranges::find_if(readers, takes_values);
    if (use == readers.end()) return false;
    if (use->is({"Add", "Sub", "Mul", "Div"}))
      return number_in(graph, index, use->node->inputs.at(1 - use->input)).has_value();
    if (!use->is({"Transpose", "Cast", "Identity", "Resize"})) return false;
    name = use->node->outputs.at(0);
  }
}

}  // namespace tutti::onnx_import
