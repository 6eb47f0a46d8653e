#include "io/onnx/import/restore/gradient_rules.h"

#include <fmt/core.h>

#include <charconv>

namespace tutti::onnx_import {
namespace {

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

/// The exporter writes it as a `Dropout` in inference mode, which its optimiser removes.
void restore_attention_dropout(Restorer& restorer, OnnxNode& node, const AtenCall& call,
                               const UseIndex& index) {
  const std::string& text = call.arguments[4];
  double rate = 0;
  std::from_chars(text.data(), text.data() + text.size(), rate);
  if (node.is({"Attention"})) node.dropout = rate;
  if (rate == 0 || !node.is({"MatMul"})) return;
  const OnnxNode* weights = index.maker_of(node.inputs.at(0));
  if (weights == nullptr || !weights->is({"Softmax", "Where"})) return;
  node.inputs[0] = restorer.derive("Dropout", {node.inputs[0], restorer.number(rate)});
}

}  // namespace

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
  if (call.op == "scaled_dot_product_attention" && call.arguments.size() > 4)
    restore_attention_dropout(restorer, node, call, noted.index);
  if (node.is({"Clip", "Max", "Min"})) {
    if (call.op.starts_with("clamp") || call.op.starts_with("clip")) node.passes_at_bound = true;
    if (call.op.starts_with("hardtanh") || call.op.starts_with("relu6"))
      node.passes_at_bound = false;
  }
  // Without an axis, these share a tie's gradient as `amax` does.
  if (node.is({"ReduceMax", "ReduceMin"}) && is_among(call.op, {"max", "min"}))
    node.picks_first = call.arguments.size() > 1;
}

}  // namespace tutti::onnx_import
