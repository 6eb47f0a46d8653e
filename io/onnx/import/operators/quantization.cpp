#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// Shapes scales or zero points so that they broadcast to x.
auto spreader(NodeView& node, const Tensor& x) {
  return [&node, x, given = node.integer("axis", 1),
          block = node.integer("block_size", 0)](const Tensor& entries) {
    if (entries.count() == 1) return reshape(entries, {});
    const int axis = node.axes({given}, x.rank())[0];
    if (block > 0) return take(entries, axis, iota(x.size(axis)) / block);
    return reshape(entries, joined({x.size(axis)}, Shape(x.rank() - axis - 1, 1)));
  };
}

Tensor saturated(const Tensor& x, DType dtype) {
  return cast(
      clamp(x, identity(Reduction::max, dtype).real(), identity(Reduction::min, dtype).real()),
      dtype);
}

Tensor quantize(NodeView& node) {
  const Tensor scale = node[1];
  const Tensor x = cast(node[0], scale.dtype());
  const auto spread = spreader(node, x);
  node.accept("saturate");  // It is about 8-bit floats.
  const bool is_named = node.integer("output_dtype", 0) != 0;
  const DType dtype = node.has(2) ? node[2].dtype()
                      : is_named  ? node.dtype("output_dtype")
                                  : DType::uint8;
  node.require(is_integer(dtype), "it must give integers");
  const Tensor steps = cast(round(x / spread(scale)), DType::float32);
  return saturated(node.has(2) ? steps + cast(spread(node[2]), DType::float32) : steps, dtype);
}

Tensor dequantize(NodeView& node) {
  const Tensor scale = node[1];
  const auto spread = spreader(node, node[0]);
  Tensor steps = cast(node[0], scale.dtype());
  if (node.has(2)) steps = steps - cast(spread(node[2]), scale.dtype());
  const bool is_named = node.integer("output_dtype", 0) != 0;
  return cast(steps * spread(scale), is_named ? node.dtype("output_dtype") : scale.dtype());
}

Tensors quantize_dynamically(NodeView& node) {
  const Tensor x = node[0];
  const Tensor low = minimum(min(x), 0);
  const Tensor range = maximum(max(x), 0) - low;
  const Tensor scale = where(equal(range, 0), 1, range) / 255;
  const Tensor zero = round(-low / scale);
  return {saturated(round(x / scale) + zero, DType::uint8), scale, saturated(zero, DType::uint8)};
}

Tensor multiply_integers(NodeView& node) {
  const auto centred = [&](size_t input) {
    Tensor x = cast(node[input], DType::int32);
    if (!node.has(input + 2)) return x;
    const Tensor zero = cast(node[input + 2], DType::int32);
    return x - (input == 0 && zero.rank() == 1 ? unsqueeze(zero, 1) : zero);
  };
  return matmul(centred(0), centred(1));
}

}  // namespace

Operators quantization() {
  constexpr std::string_view kTypes = "integers of 8 bits or more";
  return {
      {"QuantizeLinear", quantize, kNoGradient, {1}, kTypes},
      {"DequantizeLinear", dequantize, kNoGradient, {1}, kTypes},
      {"DynamicQuantizeLinear", quantize_dynamically, kNoGradient},
      {"MatMulInteger", multiply_integers, kNoGradient},
  };
}

}  // namespace tutti::onnx_import
