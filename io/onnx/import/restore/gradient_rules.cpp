#include "io/onnx/import/restore/gradient_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "io/onnx/import/operators.h"
#include "io/onnx/import/restore/call_arguments.h"

namespace tutti::onnx_import {
namespace {

/// Whether a reader takes the node's result in place of that of another call of the same op.
bool stands_for_two_calls(const OnnxNode& node, const NotedGraph& noted) {
  // A view of a view is also lost if it changes nothing.
  if (node.is({"Reshape", "Transpose", "Slice", "Expand", "Cast"})) return false;
  const std::string op = without_number(noted_call(&node, noted).result);
  const auto is_twin = [&](const std::string& value) {
    return !noted.survivors.contains(value) && without_number(value.substr(1)) == op;
  };
  return std::ranges::any_of(noted.index.readers_of(node.outputs[0]), [&](const Use& use) {
    return std::ranges::any_of(values_in(noted_call(use.node, noted).arguments), is_twin);
  });
}

/// Without the `detach`, f(x.detach()) equals f(x), and the optimiser keeps only the first. Finds
/// the end of such an f: a node that all paths from `first` lead through, and that is two calls.
const OnnxNode* end_of_merged_calls(const OnnxNode& first, const NotedGraph& noted) {
  // Nodes are stored in topological order, so their addresses are too.
  for (std::set<const OnnxNode*> open{&first}; !open.empty();) {
    const OnnxNode* node = open.extract(open.begin()).value();
    if (open.empty() && stands_for_two_calls(*node, noted)) return node;
    for (const std::string& output : node->outputs) {
      for (const Use& use : noted.index.readers_of(output)) {
        if (!output.empty() && !use.is_inert()) open.insert(use.node);
      }
    }
  }
  return nullptr;
}

void restore_padding_index(Restorer& restorer, OnnxNode& node, const AtenCall& call) {
  const std::string& text = call.arguments[2];
  int64_t row = -1;
  std::from_chars(text.data(), text.data() + text.size(), row);
  if (row >= 0) node.padding_index = row;
  if (call.arguments.size() > 3 && call.arguments[3] == "True") {
    restorer.result().obstacles.push_back(
        {node.outputs[0],
         {node.inputs[0]},
         fmt::format("the embedding '{}' has scale_grad_by_freq, which is not supported",
                     node.label())});
  }
}

void restore_lost_detach(Restorer& restorer, OnnxNode& node, const NotedGraph& noted) {
  const AtenCall& call = noted_call(&node, noted);
  const auto is_lost_detach = [&](const std::string& value) {
    return value.starts_with("%detach") && !noted.survivors.contains(value);
  };
  const Names values = values_in(call.arguments);
  const auto lost = std::ranges::find_if(values, is_lost_detach);
  if (lost == values.end()) return;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Edge edge{node, i};
    const std::string argument = argument_for(node, i, call);
    const OnnxNode* maker = noted.index.maker_of(edge.value());
    const bool comes_in = maker != nullptr && noted_call(maker, noted).result != call.result;
    const bool is_unlisted = comes_in && std::ranges::count(values, "%" + edge.value()) == 0;
    if (argument.empty() ? is_unlisted : is_lost_detach(argument)) restorer.stop_gradient(edge);
  }
  // `torch.tensor` detaches each literal in place, and those have no gradient to lose.
  if (without_number(*lost) != "%detach") return;
  if (const OnnxNode* end = end_of_merged_calls(node, noted)) {
    restorer.result().obstacles.push_back(
        {end->outputs[0],
         {},
         fmt::format("the exporter has merged '{}', which comes after a detach(), with another "
                     "call that may not; {}",
                     end->label(), kExportUnoptimised)});
  }
}

bool passes_gradient(const OnnxNode& node, size_t input) {
  constexpr std::array<int64_t, 4> kFloats{1, 10, 11, 16};
  if (node.is({"Cast"}) && std::ranges::count(kFloats, node.attribute("to", int64_t{0})) == 0)
    return false;
  return !node.stops_gradient && find_operator(node.type) != nullptr &&
         !Use{&node, input}.is_inert() && !(node.is({"CastLike"}) && input == 1);
}

/// The parameters that a value's gradient would reach, but for those that are `seen` already.
Names parameters_behind(const std::string& last, const Restorer& restorer, const UseIndex& index,
                        std::set<std::string>& seen) {
  Names parameters;
  for (Names open{last}; !open.empty();) {
    const std::string value = std::move(open.back());
    open.pop_back();
    if (!seen.insert(value).second) continue;
    const auto finding = restorer.result().findings.find(value);
    if (finding != restorer.result().findings.end() && finding->second == Finding::parameter)
      parameters.push_back(value);
    const OnnxNode* maker = index.maker_of(value);
    if (maker == nullptr || (maker->is({"TopK"}) && value != maker->outputs[0])) continue;
    for (size_t i = 0; i < maker->inputs.size(); ++i) {
      if (passes_gradient(*maker, i)) open.push_back(maker->inputs[i]);
    }
  }
  return parameters;
}

}  // namespace

void find_marked_blocks(const Restorer& restorer) {
  const UseIndex index(restorer.graph());
  std::set<std::string> in_blocks;
  std::set<std::string> seen;
  for (const OnnxNode& node : restorer.graph().nodes) {
    const AtenCall call = aten_call_of(node);
    if (call.is_in_context) in_blocks.insert(node.outputs.begin(), node.outputs.end());
    for (size_t i = 0; i < node.inputs.size() && !call.is_in_context; ++i) {
      const std::string& value = node.inputs[i];
      if (value.empty() || !in_blocks.contains(value) || !passes_gradient(node, i)) continue;
      // A node that the optimiser has rewritten has no notes, and may belong to the block.
      if (call.result.empty()) {
        in_blocks.insert(node.outputs.begin(), node.outputs.end());
      } else if (Names reached = parameters_behind(value, restorer, index, seen);
                 !reached.empty()) {
        restorer.result().obstacles.push_back(
            {value, std::move(reached),
             fmt::format(
                 "'{}' is computed under torch.no_grad or torch.autocast, and the file does "
                 "not tell whether a gradient passes it; export with tutti.export_torch, or "
                 "with detach() in place of no_grad. If it is autocast, leave that out",
                 value)});
      }
    }
  }
}

const AtenCall& noted_call(const OnnxNode* node, const NotedGraph& noted) {
  static const AtenCall none;
  const auto found = noted.calls.find(node);
  return found != noted.calls.end() ? found->second : none;
}

void restore_gradient_rules(Restorer& restorer, OnnxNode& node, const NotedGraph& noted) {
  const AtenCall& call = noted_call(&node, noted);
  if (node.is({"Identity"}) && is_among(call.op, {"detach", "detach_"})) node.stops_gradient = true;
  if (node.is({"Gather"}) && call.op == "embedding" && call.arguments.size() > 2)
    restore_padding_index(restorer, node, call);
  if (node.is({"Clip", "Max", "Min"})) {
    if (call.op.starts_with("clamp") || call.op.starts_with("clip")) node.passes_at_bound = true;
    if (call.op.starts_with("hardtanh") || call.op.starts_with("relu6"))
      node.passes_at_bound = false;
  }
  // Without an axis, these share a tie's gradient as `amax` does.
  if (node.is({"ReduceMax", "ReduceMin"}) && is_among(call.op, {"max", "min"}))
    node.picks_first = call.arguments.size() > 1;
  restore_lost_detach(restorer, node, noted);
}

}  // namespace tutti::onnx_import
