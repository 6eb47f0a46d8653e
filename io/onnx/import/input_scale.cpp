// The steps before the first layer may crop, resize, reorder the colours or make them grey, in any
// order. So they are not matched, but run: on images of one grey each.

#include "io/onnx/import/input_scale.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/infer.h"

namespace tutti::onnx_import {
namespace {

/// Whether it computes with weights, rather than with at most one stored number for each channel.
bool is_layer(const OnnxGraph& graph, const OnnxNode& node) {
  constexpr int64_t kMostChannels = 4;
  int64_t stored = 0;
  for (const Stored& tensor : graph.initializers) {
    if (std::ranges::count(node.inputs, tensor.name) > 0) stored += tensor.data().count();
  }
  if (node.is({"Add", "Sub", "Mul", "Div"})) return stored > kMostChannels;
  if (node.is({"MatMul", "Einsum"})) return stored != 3;  // With those it makes colours grey.
  return node.type.ends_with("Normalization") ||
         node.is({"Conv", "ConvTranspose", "Gemm", "RNN", "GRU", "LSTM"});
}

/// The name under which the first layer reads the first input's values. Empty if none does.
std::string input_of_first_layer(const OnnxGraph& graph) {
  std::set<std::string> pixels{graph.inputs.at(0).name};
  const auto holds_pixels = [&](const std::string& name) { return pixels.contains(name); };
  for (const OnnxNode& node : graph.nodes) {
    const auto read = std::ranges::find_if(node.inputs, holds_pixels);
    if (read != node.inputs.end() && is_layer(graph, node)) return *read;
    if ((read != node.inputs.end() || std::ranges::any_of(node.captures, holds_pixels)) &&
        !node.is({"Shape", "Size"}))
      pixels.insert(node.outputs.begin(), node.outputs.end());
  }
  return {};
}

/// What a model gives if every pixel has this value.
Tensor response_to(const OnnxModel& model, double pixel) {
  Tensors inputs;
  for (const TensorType& type : probe_types(model.graph, {}, 1))
    inputs.push_back(full(type, inputs.empty() ? pixel : 1));
  return cast(infer(model, inputs, cpu_backend()).at(0), DType::float32);
}

InputScale scale_of_prefix(const OnnxModel& prefix) {
  const auto greatest = [](const Tensor& x) { return max(abs(x)).item().real(); };
  const Tensor black = response_to(prefix, 0);
  const Tensor change = response_to(prefix, 1) - black;
  const double slope = greatest(change);
  constexpr double kRounding = 1e-2;
  const double bend = greatest(response_to(prefix, 0.5) - black - (change / 2));
  if (!(bend < kRounding * slope)) return InputScale::unknown;
  // What does not change is padding, or a channel that the model has added.
  const double offset = greatest(where(abs(change) > 0, black, 0));
  // Pixels from 0 to 1 have no deviation above 1/2, and no mean above 1.
  constexpr double kMostSlope = 0.25;
  constexpr double kLeastMeanLevel = 2;
  if (slope < kMostSlope || offset > kLeastMeanLevel * slope) return InputScale::levels;
  // GoogLeNet has a slope of about 1/2, which turns one normalisation into another.
  const bool normalizes = slope > 1 + kRounding || (slope > 1 - kRounding && offset > kRounding);
  return normalizes ? InputScale::unit : InputScale::unknown;
}

}  // namespace

InputScale input_scale_of(const OnnxModel& model) {
  const Untraced now;
  try {
    const Port& input = model.graph.inputs.at(0);
    const std::string end = input_of_first_layer(model.graph);
    if (end.empty() || end == input.name || !is_floating(input.dtype())) return InputScale::unknown;
    OnnxModel prefix = model;
    cut_at(prefix.graph, end);
    return scale_of_prefix(prefix);
  } catch (const InputError&) {
    return InputScale::unknown;  // The import says what is wrong, unless only this size is.
  }
}

}  // namespace tutti::onnx_import
