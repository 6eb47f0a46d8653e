#include "core/ops/convolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"
#include "core/ops/reductions.h"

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

Shape for_each_axis(std::string_view op, size_t axes, const Shape& given) {
  if (given.size() != 1 && given.size() != axes) {
    refuse(op,
           fmt::format("{} is not one number for each of {} spatial axes", to_string(given), axes));
  }
  return given.size() == 1 ? Shape(axes, given[0]) : given;
}

Window make_window(std::string_view op, size_t axes, const Shape& size, const Shape& stride,
                   const Shape& dilation, const Shape& padding) {
  const auto each = [&](const Shape& given) { return for_each_axis(op, axes, given); };
  return {each(size), each(stride), each(dilation), each(padding), each(padding)};
}

Tensor pool(std::string_view op, Pooling pooling, const Tensor& x, const PoolOptions& options) {
  const Shape& stride = options.stride.empty() ? options.size : options.stride;
  const Window window = make_window(op, spatial_axes(op, x).size(), options.size, stride,
                                    options.dilation, options.padding);
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    if (2 * window.pad_before[axis] > window.size[axis]) {
      refuse(op, "the padding may be at most half the window");
    }
  }
  return perform(op::Pool{pooling, window}, {x})[0];
}

/// Adds an axis after `axis`, along which each element turns into `factor` of them.
Tensor interpolated(const Tensor& x, int axis, int64_t factor) {
  const Tensor padded = pad(x, axis, 1, 1, Border::edge);
  Shape along(x.rank() - axis, 1);
  along[0] = factor;
  const auto share_of = [&](int neighbour) {
    std::vector<double> weights;
    for (int64_t i = 0; i < factor; ++i) {
      const double place = ((static_cast<double>(i) + 0.5) / static_cast<double>(factor)) - 0.5;
      weights.push_back(std::max(0.0, 1 - std::abs(place - neighbour)));
    }
    const Tensor shifted = slice(padded, axis, 1 + neighbour, 1 + neighbour + x.size(axis));
    return unsqueeze(shifted, axis + 1) * cast(Tensor::from(along, weights), x.dtype());
  };
  return share_of(-1) + share_of(0) + share_of(1);
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const size_t axes = spatial_axes("conv", weight).size();
  const Window window = make_window("conv", axes, spatial_shape(weight.shape()), options.stride,
                                    options.dilation, options.padding);
  const Tensor y = perform(op::Conv{window, options.groups}, {x, weight})[0];
  return bias.defined() ? y + per_channel(bias, y) : y;
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvOptions& options, const Shape& output_padding) {
  constexpr std::string_view kOp = "conv_transpose";
  const size_t axes = spatial_axes(kOp, weight).size();
  if (x.rank() != weight.rank() || x.size(1) != weight.size(0)) {
    refuse(kOp, fmt::format("an input {} does not fit a weight {}", to_string(x.shape()),
                            to_string(weight.shape())));
  }
  const Window window = make_window(kOp, axes, spatial_shape(weight.shape()), options.stride,
                                    options.dilation, options.padding);
  const Shape extra = for_each_axis(kOp, axes, output_padding);
  Shape shape{x.size(0), weight.size(1) * options.groups};
  for (size_t i = 0; i < axes; ++i) {
    if (extra[i] < 0 || extra[i] >= window.stride[i]) {
      refuse(kOp, "the output padding must be from 0 to below the stride");
    }
    shape.push_back(((x.shape()[i + 2] - 1) * window.stride[i]) - (2 * window.pad_before[i]) +
                    ((window.size[i] - 1) * window.dilation[i]) + 1 + extra[i]);
  }
  const Tensor y = perform(op::ConvInputGrad{{window, options.groups}, shape}, {x, weight})[0];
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

Tensor upsample(const Tensor& x, const Shape& factors, Interpolation interpolation) {
  const Shape each = for_each_axis("upsample", spatial_axes("upsample", x).size(), factors);
  if (std::ranges::min(each) < 1) refuse("upsample", "each factor must be 1 or more");
  // Merging axes makes a row-major copy. In this order, that copy has its channels last, as
  // convolutions want.
  Tensor y = move_axis(x, 1, -1);
  Shape enlarged = y.shape();
  Shape repeated = y.shape();
  for (auto axis = static_cast<int>(each.size()); axis > 0; --axis) {
    const int64_t factor = each[axis - 1];
    enlarged[axis] *= factor;
    repeated.insert(repeated.begin() + axis + 1, factor);
    y = interpolation == Interpolation::linear ? interpolated(y, axis, factor)
                                               : unsqueeze(y, axis + 1);
  }
  return move_axis(reshape(broadcast_to(y, repeated), enlarged), -1, 1);
}

}  // namespace tutti
