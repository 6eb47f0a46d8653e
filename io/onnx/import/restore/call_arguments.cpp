#include "io/onnx/import/restore/call_arguments.h"

#include <algorithm>

namespace tutti::onnx_import {

bool is_batch_norm(const AtenCall& call) { return call.op.find("batch_norm") != std::string::npos; }

std::string argument_for(const OnnxNode& node, size_t input, const AtenCall& call) {
  const auto at = [&](size_t i) { return i < call.arguments.size() ? call.arguments[i] : "None"; };
  if (call.op == "linear" && node.is({"Transpose"})) return at(1);
  if (call.op == "linear" && node.is({"Add"})) return input == 1 ? at(2) : "";
  if (call.op == "addmm" && node.is({"Gemm"})) return at((input + 1) % 3);
  // The indexed axes are moved to the front, where they are already unless one is skipped.
  if (call.op == "index" && node.is({"GatherND"}) && input == 0 &&
      at(1).find("None") == std::string::npos)
    return at(0);
  if (call.op == "cat" && node.is({"Concat"})) {
    const Names parts = items_of(at(0));
    return parts.size() == node.inputs.size() ? parts[input] : "";
  }
  if (is_among(call.op, {"layer_norm", "native_layer_norm", "rms_norm", "group_norm"})) {
    if (node.is({"InstanceNormalization"})) return input > 0 ? "None" : "";
    if (node.type.ends_with("Normalization")) return at(input + (input > 0 ? 1 : 0));
    if (input != 1) return "";
    if (node.is({"Mul"})) return at(2);
    return node.is({"Add"}) && call.op != "rms_norm" ? at(3) : "";
  }
  if (is_batch_norm(call) || call.op == "instance_norm")
    return node.type.ends_with("Normalization") ? at(input) : "";
  const bool is_direct =
      node.is({"Conv", "ConvTranspose", "PRelu"}) ||
      (node.is({"MatMul", "Gemm"}) && is_among(call.op, {"linear", "matmul", "mm", "bmm"})) ||
      (node.is({"Gather"}) && call.op == "embedding") ||
      (node.is({"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where"}) &&
       is_among(call.op, {"add", "sub", "mul", "div", "pow", "maximum", "minimum", "where"}));
  return is_direct ? at(input) : "";
}

Names values_in(const Names& arguments) {
  Names values;
  for (const std::string& argument : arguments) {
    if (argument.starts_with('%')) values.push_back(argument);
    if (argument.starts_with('['))
      std::ranges::move(values_in(items_of(argument)), std::back_inserter(values));
  }
  return values;
}

}  // namespace tutti::onnx_import
