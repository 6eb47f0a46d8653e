// Convolutions and pools, in every mode of padding and rounding.

#include <algorithm>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Shape spatial_sizes(const NodeView& node, const Tensor& x) {
  node.require(x.rank() >= 3 && x.rank() <= 5, "it takes [N, C] and 1 to 3 spatial axes");
  return node.narrow(sizes_of(x, 2));
}

int64_t reach(const Window& window, size_t axis) {
  return ((window.size[axis] - 1) * window.dilation[axis]) + 1;
}

/// Reads strides, dilations and explicit padding.
Window window_of(NodeView& node, const Shape& size) {
  const size_t axes = size.size();
  const Shape pads = node.integers("pads", Shape(2 * axes, 0));
  node.require(axes > 0 && pads.size() == 2 * axes && std::ranges::min(pads) >= 0,
               "it needs two pads of 0 or more for each spatial axis");
  Window window{size,
                node.integers("strides", Shape(axes, 1)),
                node.integers("dilations", Shape(axes, 1)),
                {pads.begin(), pads.begin() + std::ssize(size)},
                {pads.begin() + std::ssize(size), pads.end()}};
  for (const Shape* sizes : {&window.size, &window.stride, &window.dilation}) {
    node.require(sizes->size() == axes && std::ranges::min(*sizes) >= 1,
                 "each spatial axis needs a positive size, stride and dilation");
  }
  for (size_t axis = 0; axis < axes; ++axis) node.narrow({reach(window, axis)});
  return window;
}

std::string auto_pad(NodeView& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void split_padding(Window& window, size_t axis, int64_t total, bool more_after) {
  const int64_t half = total >> 1;
  window.pad_before[axis] = more_after ? half : total - half;
  window.pad_after[axis] = total - window.pad_before[axis];
}

Window sliding_window(NodeView& node, const Shape& input, const Shape& size) {
  node.require(size.size() == input.size(), "the window needs one size for each spatial axis");
  Window window = window_of(node, size);
  const std::string mode = auto_pad(node);
  for (size_t axis = 0; axis < input.size() && mode != "NOTSET"; ++axis) {
    const int64_t last = (ceil_div(input[axis], window.stride[axis]) - 1) * window.stride[axis];
    const int64_t total = std::max<int64_t>(0, last + reach(window, axis) - input[axis]);
    split_padding(window, axis, mode == "VALID" ? 0 : total, mode == "SAME_UPPER");
  }
  return window;
}

Shape kernel_shape(NodeView& node) {
  Shape size = spatial_sizes(node, node[1]);
  node.require(node.integers("kernel_shape", size) == size, "kernel_shape is not the weight's");
  return size;
}

Tensor biased(NodeView& node, const Tensor& y) {
  return node.has(2) ? y + per_channel(node[2], y) : y;
}

Tensor convolve(NodeView& node) {
  const Window window = sliding_window(node, spatial_sizes(node, node[0]), kernel_shape(node));
  return biased(node, perform(op::Conv{window, node.integer("group", 1)}, {node[0], node[1]})[0]);
}

Tensor convolve_transposed(NodeView& node) {
  const Tensor x = node[0];
  const Shape input = spatial_sizes(node, x);
  Window window = window_of(node, kernel_shape(node));
  const std::string mode = auto_pad(node);
  const Shape extra = node.integers("output_padding", Shape(input.size(), 0));
  Shape wanted = node.integers("output_shape", Shape());
  if (wanted.size() == input.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  node.require(window.size.size() == input.size() && extra.size() == input.size() &&
                   (wanted.empty() || wanted.size() == input.size()),
               "the weight and the attributes need one size for each spatial axis");
  const int64_t groups = node.integer("group", 1);
  Shape shape{x.size(0), node.narrow({node[1].size(1)})[0] * groups};
  // Padding crops the result. Where that at the end is negative, the result gains zeros instead.
  Shape zeros_after(input.size());
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t whole = ((input[axis] - 1) * window.stride[axis]) + reach(window, axis);
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const int64_t size = wanted.empty() ? input[axis] * window.stride[axis] : wanted[axis];
      const int64_t total = whole + extra[axis] - size;
      split_padding(window, axis, std::max<int64_t>(total, 0), mode == "SAME_UPPER");
      window.pad_after[axis] += std::min<int64_t>(total, 0);
    }
    window.pad_after[axis] -= extra[axis];
    zeros_after[axis] = std::max<int64_t>(0, -window.pad_after[axis]);
    window.pad_after[axis] += zeros_after[axis];
    shape.push_back(whole - window.pad_before[axis] - window.pad_after[axis]);
  }
  Tensor y = perform(op::ConvInputGrad{{window, groups}, node.narrow(shape)}, {x, node[1]})[0];
  for (int axis = 0; axis < std::ssize(input); ++axis) {
    if (zeros_after[axis] > 0) y = pad(y, axis + 2, 0, zeros_after[axis]);
  }
  return biased(node, y);
}

struct PoolWindow {
  Window declared;
  Window used;  ///< With more padding at the end, where `ceil_mode` adds a place.
};

PoolWindow pool_window(NodeView& node) {
  const Shape input = spatial_sizes(node, node[0]);
  const Window declared = sliding_window(node, input, node.integers("kernel_shape"));
  Window used = declared;
  const bool rounds_up = node.flag("ceil_mode") && auto_pad(node) == "NOTSET";
  for (size_t axis = 0; axis < input.size(); ++axis) {
    node.require(std::max(used.pad_before[axis], used.pad_after[axis]) < reach(used, axis),
                 "the padding must be less than the window");
    const int64_t end = used.pad_before[axis] + input[axis];
    const int64_t room = end + used.pad_after[axis] - reach(used, axis);
    const int64_t last = round_up(std::max<int64_t>(room, 0), used.stride[axis]);
    // No window may start in the padding at the end.
    if (rounds_up && last < end) used.pad_after[axis] += last - room;
  }
  node.modest(element_count(used.size));
  return {declared, used};
}

Tensors pool_maxima(NodeView& node) {
  const Tensor x = node[0];
  const Tensor real = is_floating(x.dtype()) ? x : cast(x, DType::float32);
  const Tensors pooled = perform(op::Pool{Pooling::max, pool_window(node).used}, {real});
  const bool is_column_major = node.flag("storage_order");
  if (!node.wants(1)) return {cast(pooled[0], x.dtype())};
  const int64_t plane = element_count(sizes_of(x, 2));
  Tensor place = cast(pooled[1], DType::int64);
  if (is_column_major) {
    Shape reversed = sizes_of(x, 2);
    Axes order = all_axes(reversed.size());
    std::ranges::reverse(reversed);
    std::ranges::reverse(order);
    place = take(flatten(permute(reshape(iota(plane), reversed), order)), 0, place);
  }
  const Tensor planes =
      reshape(iota(x.size(0) * x.size(1)), joined(sizes_of(x, 0, 2), Shape(x.rank() - 2, 1)));
  return {cast(pooled[0], x.dtype()), (planes * plane) + place};
}

Tensor pool_averages(NodeView& node) {
  const Tensor x = node[0];
  const auto [declared, used] = pool_window(node);
  const bool counts_padding = node.flag("count_include_pad");
  Tensor y = perform(op::Pool{Pooling::average, used}, {x})[0];
  // The op divides by the whole window. What counts of one is a product over the axes.
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const int64_t low = counts_padding ? -declared.pad_before[axis] : 0;
    const int64_t high = x.size(axis + 2) + (counts_padding ? declared.pad_after[axis] : 0);
    node.modest(y.size(axis + 2) * used.size[axis]);
    std::vector<double> gains;
    for (int64_t place = 0; place < y.size(axis + 2); ++place) {
      double counted = 0;
      for (int64_t tap = 0; tap < used.size[axis]; ++tap) {
        const int64_t at =
            (place * used.stride[axis]) + (tap * used.dilation[axis]) - used.pad_before[axis];
        if (at >= low && at < high) ++counted;
      }
      gains.push_back(static_cast<double>(used.size[axis]) / counted);
    }
    if (std::ranges::max(gains) > 1) y = y * along(gains, y.dtype(), axis + 2, y.rank());
  }
  return y;
}

Tensor pool_norms(NodeView& node) {
  const auto p = static_cast<double>(node.integer("p", 2));
  const Window window = pool_window(node).used;
  const Tensor average = perform(op::Pool{Pooling::average, window}, {pow(abs(node[0]), p)})[0];
  return pow(average * element_count(window.size), 1 / p);
}

Tensor global_norm(NodeView& node) {
  const auto p = static_cast<double>(node.integer("p", 2));
  return pow(sum(pow(abs(node[0]), p), axes_from(2, node[0].rank()), KeepAxes::yes), 1 / p);
}

Tensor unpool(NodeView& node) {
  const Tensor x = node[0];
  const Shape input = spatial_sizes(node, x);
  const Window window = window_of(node, node.integers("kernel_shape"));
  node.require(window.size.size() == input.size() && node[1].shape() == x.shape(),
               "it needs an index for each element, and a size for each spatial axis");
  Shape shape = sizes_of(x, 0, 2);
  for (size_t axis = 0; axis < input.size(); ++axis) {
    shape.push_back(((input[axis] - 1) * window.stride[axis]) + window.size[axis] -
                    window.pad_before[axis] - window.pad_after[axis]);
  }
  node.require(!node.has(2) || node.integers(2) == shape,
               "an output_shape that the window does not imply is not supported, since runtimes "
               "disagree on what the indices then mean");
  return reshape(
      scatter(zeros({x.dtype(), {element_count(shape)}}), 0, flatten(node[1]), flatten(x)), shape);
}

Tensor global_maxima(NodeView& node) {
  const Tensor x = node[0];
  if (!node.node().picks_first || x.rank() < 3) return global_max_pool(x);
  const Tensor places = flatten(x, 2);
  Shape shape = x.shape();
  std::fill(shape.begin() + 2, shape.end(), 1);
  return reshape(gather(places, 2, argmax(places, 2, KeepAxes::yes)), shape);
}

Tensor columns_to_image(NodeView& node) {
  const Tensor x = node.ranked(0, 3);
  const Shape image = node.integers(1);
  const Window window = window_of(node, node.integers(2));
  node.require(image.size() == window.size.size() && image.size() <= kMaxRank,
               "the image and the block differ in rank");
  const int64_t taps = node.modest(element_count(window.size));
  const int64_t pixels = node.modest(element_count(image));
  node.require(x.size(1) % taps == 0 && x.size(2) == element_count(window_places(window, image)),
               "the input does not hold each block once");
  const int64_t length = node.modest(taps * x.size(2));
  const Shape planes{x.size(0), x.size(1) / taps};
  const Tensor updates = flatten(transpose(reshape(x, joined(planes, {taps, x.size(2)}))), 2);
  // The padding's index of -1 names a spare pixel at the end.
  const Tensor index = Tensor::from({1, 1, length}, window_taps(window, image));
  const Tensor sums =
      scatter_add(zeros({x.dtype(), joined(planes, {pixels + 1})}), 2, index, updates);
  return reshape(slice(sums, 2, 0, pixels), joined(planes, image));
}

}  // namespace

Operators windows() {
  constexpr auto kYes = Operator::Gradient::yes;
  constexpr std::string_view kAxes = "1 to 3 spatial axes";
  return {
      {"Conv", convolve, kYes, {}, kAxes},
      {"ConvTranspose", convolve_transposed, kYes, {}, kAxes},
      {"MaxPool", pool_maxima, kYes, {}, kAxes},
      {"AveragePool", pool_averages, kYes, {}, kAxes},
      {"LpPool", pool_norms, kYes, {}, kAxes},
      {"GlobalAveragePool", [](NodeView& node) { return global_average_pool(node[0]); }},
      {"GlobalMaxPool", global_maxima},
      {"GlobalLpPool", global_norm},
      {"MaxUnpool", unpool, kYes, {}, "`output_shape` only where the window implies it"},
      {"Col2Im", columns_to_image},
  };
}

}  // namespace tutti::onnx_import
