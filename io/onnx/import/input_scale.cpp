#include "io/onnx/import/input_scale.h"

#include <algorithm>

#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

/// The one element of an initialiser or of a `Constant` node.
std::optional<double> number_in(const OnnxGraph& graph, const UseIndex& index,
                                const std::string& name) {
  const auto stored = std::ranges::find(graph.initializers, name, &Stored::name);
  if (stored != graph.initializers.end())
    return stored->data().count() == 1 ? std::optional(stored->tensor().values()[0]) : std::nullopt;
  const OnnxNode* maker = index.maker_of(name);
  const Tensor value =
      maker != nullptr && maker->is({"Constant"}) ? maker->attribute("value", Tensor()) : Tensor();
  return value.defined() && value.count() == 1 ? std::optional(value.values()[0]) : std::nullopt;
}

}  // namespace

bool rescales_levels(const OnnxGraph& graph) {
  const UseIndex index(graph);
  const auto takes_values = [](const Use& use) { return !use.is({"Shape", "Size"}); };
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
    if (!use->is({"Transpose", "Cast", "Identity", "Resize", "Reshape", "Flatten", "Slice", "Pad",
                  "Add", "Sub"}))
      return false;
    name = use->node->outputs.at(0);
  }
  return false;
}

}  // namespace tutti::onnx_import
