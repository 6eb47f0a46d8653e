// Operators that make tensors from little or nothing.

#include <cmath>
#include <numbers>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Tensor constant(NodeView& node) {
  const DType real = node.interpreter().working_type(DType::float32);
  if (node.has("value_int"))
    return Tensor::scalar(node.attribute<int64_t>("value_int"), DType::int64);
  if (node.has("value_float")) return Tensor::scalar(node.attribute<double>("value_float"), real);
  if (node.has("value_floats"))
    return along(node.attribute<std::vector<double>>("value_floats"), real, 0, 1);
  if (node.has("value_ints")) {
    const auto numbers = node.attribute<Shape>("value_ints");
    return Tensor::from({std::ssize(numbers)}, numbers);
  }
  node.require(node.has("value"), "only a dense tensor of numbers is supported");
  return node.tensor("value");
}

Tensor constant_of_shape(NodeView& node) {
  const Tensor value = node.has("value")
                           ? node.tensor("value")
                           : Tensor::scalar(0, node.interpreter().working_type(DType::float32));
  return broadcast_to(reshape(value, {}), node.integers(0));
}

Tensor range(NodeView& node) {
  const DType dtype = node[0].dtype();
  const double count = std::ceil((node.real(1) - node.real(0)) / node.real(2));
  node.require(count <= INT32_MAX, "the range has no end, or is too long");
  const Tensor steps = iota(static_cast<int64_t>(std::max(count, 0.0)));
  return (cast(steps, dtype) * reshape(node[2], {})) + reshape(node[0], {});
}

Tensor eye(NodeView& node) {
  const Tensor x = node.ranked(0, 2);
  const Tensor diagonal = positions(x.size(1), 1, 2) - positions(x.size(0), 0, 2);
  return cast(equal(diagonal, node.integer("k", 0)), node.dtype("dtype", x.dtype()));
}

auto cosine_window(double level, double first, double second) {
  return [=](NodeView& node) {
    const int64_t size = node.modest(node.integer(0));
    const auto period = static_cast<double>(node.flag("periodic", true) ? size : size - 1);
    std::vector<double> values(size);
    for (int64_t i = 0; i < size; ++i) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
      values[i] = level - (first * std::cos(angle)) + (second * std::cos(2 * angle));
    }
    return along(values, node.dtype("output_datatype", DType::float32), 0, 1);
  };
}

/// The type of what a random operator makes: that of its input if it has one.
TensorType drawn_type(NodeView& node) {
  node.require(node.interpreter().may_draw(), "it draws random numbers, which only training does");
  node.accept("seed");
  if (node.has(0)) return {node.dtype("dtype", node[0].dtype()), node[0].shape()};
  return {node.dtype("dtype", DType::float32), node.integers("shape")};
}

Tensor draw_uniform(NodeView& node) {
  return uniform(drawn_type(node), node.real("low", 0), node.real("high", 1));
}
Tensor draw_normal(NodeView& node) {
  return normal(drawn_type(node), node.real("mean", 0), node.real("scale", 1));
}

Tensor draw_bernoulli(NodeView& node) {
  const DType dtype = drawn_type(node).dtype;
  return cast(uniform(node[0].type()) < node[0], dtype);
}

}  // namespace

Operators generators() {
  constexpr std::string_view kRandom = "not in `tutti infer`; the run's seed replaces `seed`";
  return {
      {"Constant", constant, kNoGradient},
      {"ConstantOfShape", constant_of_shape, kNoGradient},
      {"Range", range, kNoGradient, {0, 1, 2}},
      {"EyeLike", eye, kNoGradient, {0}},
      {"HannWindow", cosine_window(0.5, 0.5, 0), kNoGradient},
      {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0), kNoGradient},
      {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08), kNoGradient},
      {"RandomUniform", draw_uniform, kNoGradient, {}, kRandom},
      {"RandomUniformLike", draw_uniform, kNoGradient, {0}, kRandom},
      {"RandomNormal", draw_normal, kNoGradient, {}, kRandom},
      {"RandomNormalLike", draw_normal, kNoGradient, {0}, kRandom},
      {"Bernoulli", draw_bernoulli, kNoGradient, {0}, kRandom},
  };
}

}  // namespace tutti::onnx_import
