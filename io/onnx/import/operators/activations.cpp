#include "core/graph/context.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

auto plain(Tensor (*op)(const Tensor&)) {
  return [op](NodeView& node) { return op(node[0]); };
}

Tensor hardmax(const Tensor& x, int axis) {
  return cast(equal(argmax(x, axis, KeepAxes::yes), positions(x.size(axis), axis, x.rank())),
              x.dtype());
}

/// Before opset 13, these work on all the axes from `axis` on at once.
auto along_axis(Tensor (*op)(const Tensor&, int)) {
  return [op](NodeView& node) {
    const Tensor x = node[0];
    if (node.opset() >= 13) return op(x, node.axis("axis", -1, x));
    const int axis = node.axis("axis", 1, x);
    return reshape(op(flatten(x, axis), axis), x.shape());
  };
}

/// Before opset 7 there is no broadcasting, and a vector has a slope for each channel.
Tensor parametric_relu(NodeView& node) {
  const bool is_by_channel = node.opset() < 7 && node[1].rank() == 1 && node[1].count() > 1;
  return prelu(node[0], is_by_channel ? per_channel(node[1], node[0]) : node[1]);
}

Tensor scaled_elu(NodeView& node) {
  const Tensor x = node[0];
  const Tensor curve = elu(x, node.real("alpha", 1.6732632423543772));
  return (node.node().passes_at_bound.value_or(false) ? where(x >= 0, x, curve) : curve) *
         node.real("gamma", 1.0507009873554805);
}

Tensor continuous_elu(NodeView& node) {
  const double alpha = node.real("alpha", 1);
  return elu(node[0] / alpha) * alpha;
}

Tensor exact_or_approximate_gelu(NodeView& node) {
  return node.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(node[0])
                                                                : gelu(node[0]);
}

Tensor clipped_line(NodeView& node) {
  return clamp((node[0] * node.real("alpha", 0.2)) + node.real("beta", 0.5), 0, 1);
}

Tensor shrink(NodeView& node) {
  const Tensor x = is_floating(node[0].dtype()) ? node[0] : cast(node[0], DType::float64);
  return cast(where(abs(x) > node.real("lambd", 0.5), x - (sign(x) * node.real("bias", 0)), 0),
              node[0].dtype());
}

/// Follows the training mode, whatever mode the model was exported in.
Tensors drop(NodeView& node) {
  const Tensor x = node[0];
  double ratio = 0.5;
  if (node.opset() < 12) ratio = node.real("ratio", ratio);
  if (node.opset() >= 12 && node.has(1)) ratio = node.real(1);
  const bool is_forced = node.has(2) && node.integer(2) != 0;
  node.accept("seed");
  const TrainingMode mode(TrainingMode::active() || is_forced);
  node.require(!TrainingMode::active() || ratio == 0 || node.interpreter().may_draw(),
               "with training_mode set it draws random numbers, which only training does");
  if (!node.wants(1)) return {dropout(x, ratio)};
  const Tensor gains = dropout(ones(x.type()), ratio);
  return {x * gains, cast(gains > 0, node.opset() < 10 ? x.dtype() : DType::boolean)};
}

}  // namespace

Operators activations() {
  return {
      {"Relu", plain(relu)},
      {"Sigmoid", plain(sigmoid)},
      {"Tanh", plain(tanh)},
      {"Softplus", plain(softplus)},
      {"Softsign", plain(softsign)},
      {"Mish", plain(mish)},
      {"HardSwish", plain(hard_swish)},
      {"HardSigmoid", clipped_line},
      {"LeakyRelu", [](NodeView& node) { return leaky_relu(node[0], node.real("alpha", 0.01)); }},
      {"PRelu", parametric_relu},
      {"Elu", [](NodeView& node) { return elu(node[0], node.real("alpha", 1)); }},
      {"Selu", scaled_elu},
      {"Celu", continuous_elu},
      {"Gelu", exact_or_approximate_gelu},
      {"Swish", [](NodeView& node) { return node[0] * sigmoid(node[0] * node.real("alpha", 1)); }},
      {"ThresholdedRelu",
       [](NodeView& node) { return where(node[0] > node.real("alpha", 1), node[0], 0); }},
      {"Shrink", shrink},
      {"Softmax", along_axis(softmax)},
      {"LogSoftmax", along_axis(log_softmax)},
      {"Hardmax", along_axis(hardmax), kNoGradient},
      {.name = "Dropout",
       .lower = drop,
       .settings = {1},
       .limits = "the run's seed replaces `seed`"},
  };
}

}  // namespace tutti::onnx_import
