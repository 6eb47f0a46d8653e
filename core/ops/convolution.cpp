#include "core/ops/convolution.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"
#include "core/ops/reductions.h"
#include "core/trace.h"

namespace tutti {
namespace {

Axes spatial_axes(std::string_view op, const Tensor& x) {
  if (x.rank() < 3) {
    refuse(op,
           fmt::format("it takes [N, C, ...] with a spatial axis, not {}", to_string(x.shape())));
  }
  const Axes axes = all_axes(x.rank());
  return {axes.begin() + 2, axes.end()};
}

Window make_window(size_t axes, const Shape& size, const Shape& stride, const Shape& dilation,
                   const Shape& padding) {
  const auto each = [axes](const Shape& given) {
    return given.size() == 1 ? Shape(axes, given[0]) : given;
  };
  return {each(size), each(stride), each(dilation), each(padding), each(padding)};
}

Tensor pool(std::string_view op, Pooling pooling, const Tensor& x, const PoolOptions& options) {
  const Shape& stride = options.stride.empty() ? options.size : options.stride;
  const Window window = make_window(spatial_axes(op, x).size(), options.size, stride,
                                    options.dilation, options.padding);
  for (size_t axis = 0; axis < std::min(window.size.size(), window.pad_before.size()); ++axis) {
    if (2 * window.pad_before[axis] > window.size[axis]) {
      refuse(op, "the padding may be at most half the window");
    }
  }
  return perform(op::Pool{pooling, window}, {x})[0];
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const size_t axes = spatial_axes("conv", weight).size();
  const Window window = make_window(axes, spatial_shape(weight.shape()), options.stride,
                                    options.dilation, options.padding);
  const Tensor y = perform(op::Conv{window, options.groups}, {x, weight})[0];
  return bias.defined() ? y + per_channel(bias, y) : y;
}

Tensor max_pool(const Tensor& x, const PoolOptions& options) {
  return pool("max_pool", Pooling::max, x, options);
}

Tensor average_pool(const Tensor& x, const PoolOptions& options) {
  return pool("average_pool", Pooling::average, x, options);
}

Tensor global_average_pool(const Tensor& x) {
  return mean(x, spatial_axes("global_average_pool", x), KeepAxes::yes);
}

Tensor global_max_pool(const Tensor& x) {
  return max(x, spatial_axes("global_max_pool", x), KeepAxes::yes);
}

}  // namespace tutti
