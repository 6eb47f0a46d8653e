#include "core/backends/cpu/convolution/convolution.h"

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"

namespace tutti::cpu {
namespace {

using Result = Convolution::Result;

/// With the channels last, a 1x1 convolution is a matmul on the images, without a copy.
Kernel bind_pointwise(const Convolution& conv) {
  const auto gemm_of = [conv](float* x, float* weight, float* y) -> Gemm {
    const int64_t pixels = conv.images * conv.x_pixels;
    const Matrix xs{x, conv.inputs};
    const Matrix weights{weight, conv.inputs};
    const Matrix ys{y, conv.outputs};
    if (conv.result == Result::output)
      return {xs, weights.transposed(), y, conv.outputs, pixels, conv.outputs, conv.inputs};
    if (conv.result == Result::input_gradient)
      return {ys, weights, x, conv.inputs, pixels, conv.inputs, conv.outputs};
    return {ys.transposed(), xs, weight, conv.inputs, conv.outputs, conv.inputs, pixels};
  };
  const Gemm shape = gemm_of(nullptr, nullptr, nullptr);
  const ParallelGemm shared(shape.rows, shape.columns, shape.depth);
  return {[=](const Launch& launch) {
            shared(gemm_of(conv.x(launch), conv.weight(launch), conv.y(launch)), floats_of(launch));
          },
          shared.workspace_floats() * sizeof(float), "pointwise"};
}

}  // namespace

Convolution::Convolution(const Call& call)
    : x_shape(call.inputs[0].type.shape), y_shape(call.outputs[0].type.shape) {
  const op::Conv* conv = std::get_if<op::Conv>(&call.op);
  if (const auto* to_input = std::get_if<op::ConvInputGrad>(&call.op)) {
    conv = &to_input->conv;
    result = Result::input_gradient;
    std::swap(x_shape, y_shape);
  } else if (const auto* to_weight = std::get_if<op::ConvWeightGrad>(&call.op)) {
    conv = &to_weight->conv;
    result = Result::weight_gradient;
    y_shape = call.inputs[1].type.shape;
  }
  window = conv->window;
  groups = conv->groups;
  images = x_shape[0];
  inputs = x_shape[1];
  outputs = y_shape[1];
  x_pixels = element_count(spatial_shape(x_shape));
  y_pixels = element_count(spatial_shape(y_shape));
  taps = element_count(window.size);
}

Kernel bind_convolution(const Call& call) {
  const Convolution conv(call);
  const bool is_depthwise = conv.groups == conv.inputs && conv.groups == conv.outputs;
  if (call.outputs[0].type.dtype != DType::float32 || (conv.groups > 1 && !is_depthwise))
    return bind_onednn(call);
  if (conv.groups > 1) return bind_depthwise(conv);
  if (suits_winograd(conv)) return bind_winograd(conv);
  const Shape none(conv.window.size.size(), 0);
  const bool is_pointwise = conv.taps == 1 && conv.x_pixels == conv.y_pixels &&
                            conv.window.pad_before == none && conv.window.pad_after == none;
  return is_pointwise ? bind_pointwise(conv) : bind_patches(conv);
}

}  // namespace tutti::cpu
