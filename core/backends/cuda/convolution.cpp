#include "core/backends/cuda/convolution.h"

#include <fmt/core.h>

#include <array>

namespace tutti::cuda {

bool is_convolution(const Call& call) {
  return is<op::Conv, op::ConvInputGrad, op::ConvWeightGrad>(call.op) &&
         call.outputs[0].type.dtype != DType::float64 && call.inputs[0].type.count() > 0 &&
         call.inputs[1].type.count() > 0;
}

Convolution convolution_for(const Call& call) {
  using Result = Convolution::Result;
  const auto described = [&](Result result, const op::Conv& conv, const Operand& x,
                             const Operand& weight, const Operand& y) {
    const Window& window = conv.window;
    Convolution c{result,          x.type.dtype,  x.type.shape,    weight.type.shape,
                  y.type.shape,    window.stride, window.dilation, window.pad_before,
                  window.pad_after};
    if (window.size.size() == 1) {  // A 1-D convolution runs as a 2-D one of height 1.
      for (Shape* shape : {&c.x, &c.weight, &c.y}) shape->insert(shape->begin() + 2, 1);
      for (Shape* steps : {&c.stride, &c.dilation}) steps->insert(steps->begin(), 1);
      for (Shape* padding : {&c.pad_before, &c.pad_after}) padding->insert(padding->begin(), 0);
    }
    return c;
  };
  const Operand& out = call.outputs[0];
  if (const auto* grad = std::get_if<op::ConvInputGrad>(&call.op)) {
    return described(Result::dx, grad->conv, out, call.inputs[1], call.inputs[0]);
  }
  if (const auto* grad = std::get_if<op::ConvWeightGrad>(&call.op)) {
    return described(Result::dweight, grad->conv, call.inputs[0], out, call.inputs[1]);
  }
  return described(Result::y, std::get<op::Conv>(call.op), call.inputs[0], call.inputs[1], out);
}

std::string to_string(const Convolution& convolution) {
  constexpr std::array kResults{"", "the input gradient of ", "the weight gradient of "};
  return fmt::format("{}a {} convolution of {} by {}",
                     kResults.at(static_cast<size_t>(convolution.result)),
                     name_of(convolution.dtype), tutti::to_string(convolution.x),
                     tutti::to_string(convolution.weight));
}

}  // namespace tutti::cuda
