#include "core/graph/graph.h"

#include <fmt/format.h>

namespace tutti {

Value Graph::add(Node node) {
  nodes.push_back(std::move(node));
  return {size() - 1};
}

Values Graph::results() const {
  Values values = outputs;
  for (const Update& update : updates) values.push_back(update.value);
  return values;
}

Call Graph::call(const Node& node) const {
  const auto operand = [](const Node& source, size_t result) -> Operand {
    const TensorType& type = source.types[result];
    return {type, source.layouts.empty() ? row_major(type.shape) : source.layouts[result]};
  };
  Call call{.op = node.op, .may_round = node.site.may_round};
  for (const Value input : node.inputs)
    call.inputs.push_back(operand(producer(input), input.result));
  for (size_t i = 0; i < node.types.size(); ++i) call.outputs.push_back(operand(node, i));
  return call;
}

Value Graph::viewed(Value value) const {
  while (is_view(producer(value).op)) value = producer(value).inputs[0];
  return value;
}

Value Graph::owner(Value value) const {
  value = viewed(value);
  return is<op::Await>(producer(value).op) ? producer(value).inputs[value.result] : value;
}

std::optional<Scalar> Graph::uniform_constant(Value value) const {
  const auto* constant = std::get_if<op::Constant>(&producer(viewed(value)).op);
  if (constant == nullptr || constant->data.count() != 1) return std::nullopt;
  return constant->data.item();
}

namespace {

std::string listed(const Values& values) {
  std::vector<std::string> names;
  for (const auto [node, result] : values) {
    names.push_back(result == 0 ? fmt::format("%{}", node) : fmt::format("%{}.{}", node, result));
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string label(const Op& op) {
  if (const auto* state = std::get_if<op::State>(&op)) return "state " + state->variable.name();
  const auto* fused = std::get_if<op::Fused>(&op);
  if (fused == nullptr) return name_of(op);
  std::vector<std::string> steps;
  for (int i = 0; i < std::ssize(fused->instructions); ++i) {
    if (const auto* apply = fused->action<op::Fused::Apply>(i))
      steps.emplace_back(row_of(apply->scalar).name);
    if (fused->action<op::Fused::Reduce>(i) != nullptr) steps.emplace_back("reduce");
    if (fused->action<op::Fused::Gather>(i) != nullptr) steps.emplace_back("gather");
    if (fused->action<op::Fused::Random>(i) != nullptr) steps.emplace_back("random");
  }
  return fmt::format("fused[{}]", fmt::join(steps, " "));
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    text += fmt::format("%{} = {}({}) ->", n, label(node.op), listed(node.inputs));
    for (const TensorType& type : node.types) text += " " + to_string(type);
    text += node.site == Site() ? "\n" : fmt::format(" in {}\n", node.site.label());
  }
  for (const Update& update : graph.updates) {
    text += fmt::format("{} <- {}\n", update.variable.name(), listed({update.value}));
  }
  return text + fmt::format("return {}\n", listed(graph.outputs));
}

}  // namespace tutti
