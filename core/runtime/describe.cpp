#include "core/runtime/describe.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/compile/cost.h"
#include "core/graph/chain.h"

namespace tutti {
namespace {

/// A loop's different ops in order, or else the shapes of the operands.
std::string detail_of(const Graph& graph, const Node& node) {
  if (const auto* group = op_cast<op::FusedGroup>(node.op))
    return fmt::format("{} loops", group->loops.size());
  std::vector<std::string> words;
  if (const auto* chain = op_cast<op::Chain>(node.op)) {
    const ChainBody& body = *chain->body;
    for (const ChainBody::Link& link : body.links) words.push_back(name_of(link.call.op));
    return fmt::format("{} chunks of {}", ceil_div(body.samples, body.chunk),
                       fmt::join(words, ","));
  }
  const auto* loop = std::get_if<op::Fused>(&node.op);
  if (loop == nullptr) {
    constexpr size_t kMostShown = 3;
    for (const Value input : std::span(node.inputs).first(std::min(node.inputs.size(), kMostShown)))
      words.push_back(to_string(graph.type(input).shape));
    return fmt::to_string(fmt::join(words, " "));
  }
  for (const op::Fused::Instruction& instruction : loop->instructions) {
    const auto* apply = std::get_if<op::Fused::Apply>(&instruction.action);
    if (apply != nullptr && std::ranges::count(words, row_of(apply->scalar).name) == 0)
      words.emplace_back(row_of(apply->scalar).name);
  }
  if (!loop->reduced_axes.empty()) words.emplace_back("reduce");
  return fmt::format("{} {}", to_string(loop->shape), fmt::join(words, ","));
}

std::string dot_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return quoted + '"';
}

}  // namespace

Span describe(const Graph& graph, const Step& step) {
  if (step.node < 0) return {.name = "copy", .path = "update", .bytes = step.bytes};
  const Node& node = graph.nodes[step.node];
  if (const auto* await = std::get_if<op::Await>(&node.op))
    return {.name = "await " + await->routine->name(), .path = node.site.label()};
  Span span{.name = name_of(node.op), .path = node.site.label(), .detail = detail_of(graph, node)};
  if (!step.kernel.algorithm.empty()) span.name += fmt::format(" ({})", step.kernel.algorithm);
  span.flops = flops(graph, node);
  span.bytes = step.bytes;
  return span;
}

std::string to_dot(const Graph& graph) {
  std::string dot = "digraph {\n  node [shape=box, fontname=sans];\n  edge [fontname=sans];\n";
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (is_view(node.op) || is<op::Constant>(node.op)) continue;
    std::string label =
        fmt::format("{}\n{}\n{}", name_of(node.op), node.site.label(), detail_of(graph, node));
    if (const auto* state = std::get_if<op::State>(&node.op)) label = state->variable.name();
    if (const auto* input = std::get_if<op::Input>(&node.op))
      label = fmt::format("input {}", input->index);
    dot += fmt::format("  n{} [label={}{}];\n", n, dot_string(label),
                       is_stored(node.op) ? ", shape=ellipse" : "");
    std::set<Value> sources;
    for (const Value input : node.inputs) sources.insert(graph.viewed(input));
    for (const Value source : sources) {
      if (is<op::Constant>(graph.producer(source).op)) continue;
      dot += fmt::format("  n{} -> n{} [label={}];\n", source.node, n,
                         dot_string(to_string(graph.type(source))));
    }
  }
  return dot + "}\n";
}

}  // namespace tutti
