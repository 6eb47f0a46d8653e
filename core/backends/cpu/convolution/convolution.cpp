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
    const Matrix xs{x, conv.x_stride};
    const Matrix weights{weight, conv.inputs};
    const Matrix ys{y, conv.y_stride};
    if (conv.result == Result::output)
      return {xs, weights.transposed(), y, conv.y_stride, pixels, conv.outputs, conv.inputs};
    if (conv.result == Result::input_gradient)
      return {ys, weights, x, conv.x_stride, pixels, conv.inputs, conv.outputs};
    return {ys.transposed(), xs, weight, conv.inputs, conv.outputs, conv.inputs, pixels};
  };
  const Gemm shape = gemm_of(nullptr, nullptr, nullptr);
  const ParallelGemm shared(shape.rows, shape.columns, shape.depth, conv.may_round);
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
  x_stride = inputs;
  y_stride = outputs;
  may_round = call.may_round;
  x_pixels = element_count(spatial_shape(x_shape));
  y_pixels = element_count(spatial_shape(y_shape));
  taps = element_count(window.size);
}

Kernel bind_ungrouped(const Convolution& convolution) {
  if (suits_winograd(convolution)) return bind_winograd(convolution);
  const Window& window = convolution.window;
  const Shape none(window.size.size(), 0);
  const bool is_pointwise = convolution.taps == 1 && convolution.x_pixels == convolution.y_pixels &&
                            window.pad_before == none && window.pad_after == none;
  return is_pointwise ? bind_pointwise(convolution) : bind_patches(convolution);
}

Kernel bind_convolution(const Call& call) {
  if (call.outputs[0].type.dtype != DType::float32) return bind_onednn(call);
  const Convolution conv(call);
  if (conv.groups == 1) return bind_ungrouped(conv);
  return suits_depthwise(conv) ? bind_depthwise(conv) : bind_grouped(conv);
}

}  // namespace tutti::cpu
