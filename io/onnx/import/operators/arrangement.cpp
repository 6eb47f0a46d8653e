// Operators that move elements, or tell of shapes.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Shape required(const NodeView& node, std::optional<Shape> given, std::string_view name) {
  if (!given) node.fail(fmt::format("it needs '{}'", name));
  return std::move(*given);
}

Tensor shape_of(NodeView& node) {
  const int64_t rank = node[0].rank();
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const auto given = node.attribute<int64_t>(name, fallback);
    return static_cast<int>(std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank));
  };
  const Shape sizes = sizes_of(node[0], bound("start", 0), bound("end", rank));
  return Tensor::from({std::ssize(sizes)}, sizes);
}

Shape sizes_input(NodeView& node, size_t input) {
  Shape sizes = node.integers(input);
  node.require(sizes.size() <= kMaxRank, "the shape has too many axes");
  return sizes;
}

Tensor reshaped(NodeView& node) {
  const Tensor x = node[0];
  Shape shape = sizes_input(node, 1);
  const bool keeps_zeros = node.flag("allowzero");
  for (int axis = 0; axis < std::ssize(shape) && !keeps_zeros; ++axis) {
    if (shape[axis] == 0) shape[axis] = x.size(axis);
  }
  // A rank without samples still runs the model, so [0, -1] must mean what it does for one sample.
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end() && std::ranges::count(shape, 0) > 0) {
    const auto per_sample = [](Shape sizes) {
      std::erase_if(sizes, [](int64_t size) { return size <= 0; });
      return element_count(sizes);
    };
    *open = per_sample(x.shape()) / per_sample(shape);
  }
  return reshape(x, shape);
}

Tensor flattened(NodeView& node) {
  const Tensor x = node[0];
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis("axis", 1, x);
  return reshape(x, {element_count(sizes_of(x, 0, axis)), element_count(sizes_of(x, axis))});
}

Tensor squeezed(NodeView& node) {
  Tensor x = node[0];
  const std::optional<Shape> given = node.moved_integers("axes", 1, 13);
  if (!given) {
    Shape shape = x.shape();
    std::erase(shape, 1);
    return reshape(x, shape);
  }
  Axes axes = node.axes(*given, x.rank());
  std::ranges::sort(axes, std::greater{});
  for (const int axis : axes) x = squeeze(x, axis);
  return x;
}

Tensor unsqueezed(NodeView& node) {
  Tensor x = node[0];
  const Shape given = required(node, node.moved_integers("axes", 1, 13), "axes");
  node.require(given.size() <= kMaxRank, "there are too many axes");
  Axes axes = node.axes(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = unsqueeze(x, axis);
  return x;
}

Tensor transposed(NodeView& node) {
  const Tensor x = node[0];
  Shape reversed(x.rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return permute(x, node.axes(node.integers("perm", reversed), x.rank()));
}

Tensor expanded(NodeView& node) {
  return broadcast_to(node[0], broadcast_shapes("Expand", node[0].shape(), sizes_input(node, 1)));
}

Tensor tiled(NodeView& node) {
  Tensor x = node[0];
  const Shape repeats = node.integers(1);
  node.require(std::ssize(repeats) == x.rank(), "each axis needs a number of repeats");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    const Tensor copies =
        broadcast_to(unsqueeze(x, axis),
                     joined(joined(sizes_of(x, 0, axis), {repeats[axis]}), sizes_of(x, axis)));
    shape[axis] = element_count({shape[axis], repeats[axis]});
    x = reshape(copies, shape);
  }
  return x;
}

Tensors split_up(NodeView& node) {
  const Tensor x = node[0];
  const int axis = node.axis("axis", 0, x);
  const auto parts = static_cast<int64_t>(node.output_count());
  node.require(parts > 0 && node.integer("num_outputs", parts) == parts,
               "num_outputs is not the number of outputs");
  Shape even;
  for (int64_t left = x.size(axis); std::ssize(even) < parts; left -= even.back()) {
    even.push_back(std::min(left, ceil_div(x.size(axis), parts)));
  }
  const Shape sizes = node.moved_integers("split", 1, 13).value_or(even);
  node.require(std::ssize(sizes) == parts, "each output needs a size");
  return split(node, x, axis, sizes);
}

/// The axes that are given, or else the first `count`.
Axes axes_or_first(const NodeView& node, const std::optional<Shape>& given, size_t count,
                   int rank) {
  Shape first(count);
  std::iota(first.begin(), first.end(), 0);
  node.require(!given || given->size() == count, "the lists differ in length");
  return node.axes(given.value_or(first), rank);
}

Tensor sliced(NodeView& node) {
  Tensor x = node[0];
  const Shape starts = required(node, node.moved_integers("starts", 1, 10), "starts");
  const Shape ends = required(node, node.moved_integers("ends", 2, 10), "ends");
  const Shape steps = node.moved_integers("steps", 4, 10).value_or(Shape(starts.size(), 1));
  const Axes axes =
      axes_or_first(node, node.moved_integers("axes", 3, 10), starts.size(), x.rank());
  node.require(ends.size() == axes.size() && steps.size() == axes.size(),
               "the lists differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    // Unlike Python, ONNX moves a start before the first element onto it, in both directions.
    x = slice(x, axes[i], std::max(starts[i], -x.size(axes[i])), ends[i], steps[i]);
  }
  return x;
}

/// Takes away as many elements as a negative padding says.
Tensor cropped(const NodeView& node, const Tensor& x, int axis, int64_t before, int64_t after) {
  const int64_t start = std::max<int64_t>(0, -before);
  const int64_t stop = x.size(axis) + std::min<int64_t>(0, after);
  node.require(start <= stop, "it removes more than the axis has");
  return stop - start == x.size(axis) ? x : slice(x, axis, start, stop);
}

Tensor filled(const Tensor& x, int axis, int64_t before, int64_t after, const Tensor& fill) {
  return perform(op::Pad{axis, before, before + x.size(axis) + after, 1}, {x, fill})[0];
}

Tensor padded(NodeView& node) {
  Tensor x = node[0];
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = node.narrow(required(node, node.moved_integers("pads", 1, 11), "pads"));
  const Axes axes =
      axes_or_first(node, node.moved_integers("axes", 3, 11), pads.size() / 2, x.rank());
  node.require(pads.size() == 2 * (node.has(3) ? axes.size() : x.shape().size()),
               "each axis needs two pads");
  Tensor fill = Tensor::scalar(node.opset() < 11 ? node.real("value", 0) : 0, x.dtype());
  if (node.has(2) && node[2].count() > 0) fill = reshape(node[2], {});
  for (size_t i = 0; i < axes.size(); ++i) {
    x = cropped(node, x, axes[i], pads[i], pads[i + axes.size()]);
    const int64_t before = std::max<int64_t>(0, pads[i]);
    const int64_t after = std::max<int64_t>(0, pads[i + axes.size()]);
    if (before + after == 0) continue;
    if (mode == "constant") {
      x = filled(x, axes[i], before, after, fill);
    } else {
      x = pad(x, axes[i], before, after,
              mode == "edge"   ? Border::edge
              : mode == "wrap" ? Border::wrap
                               : Border::reflect);
    }
  }
  return x;
}

Tensor centred(NodeView& node) {
  Tensor x = node[0];
  const Shape sizes = node.integers(1);
  const Axes axes =
      axes_or_first(node, node.has("axes") ? std::optional(node.integers("axes")) : std::nullopt,
                    sizes.size(), x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t gain = sizes[i] - x.size(axes[i]);
    x = gain > 0 ? pad(x, axes[i], gain / 2, gain - (gain / 2))
                 : cropped(node, x, axes[i], gain / 2, gain - (gain / 2));
  }
  return x;
}

int64_t block_size(NodeView& node) {
  const int64_t block = node.integer("blocksize");
  node.require(block >= 1 && block < (1 << 15), "the block size is out of range");
  return block;
}

Tensor depth_to_space(NodeView& node) {
  const Shape in = node.ranked(0, 4).shape();
  const int64_t block = block_size(node);
  const int64_t channels = in[1] / (block * block);
  const Tensor blocks =
      node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permute(reshape(node[0], {in[0], block, block, channels, in[2], in[3]}),
                    {0, 3, 4, 1, 5, 2})
          : permute(reshape(node[0], {in[0], channels, block, block, in[2], in[3]}),
                    {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Tensor space_to_depth(NodeView& node) {
  const Shape in = node.ranked(0, 4).shape();
  const int64_t block = block_size(node);
  const Tensor blocks =
      reshape(node[0], {in[0], in[1], in[2] / block, block, in[3] / block, block});
  const Axes order = node.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4}
                                                                  : Axes{0, 1, 3, 5, 2, 4};
  return reshape(permute(blocks, order),
                 {in[0], element_count({in[1], block, block}), in[2] / block, in[3] / block});
}

Tensor triangle(NodeView& node) {
  const Tensor x = node[0];
  const Tensor diagonal = positions(x.size(-1), 1, 2) - positions(x.size(-2), 0, 2);
  const Tensor k = node.has(1) ? reshape(node[1], {}) : Tensor::scalar(0, DType::int64);
  return where(node.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

OnnxValue identity(NodeView& node) {
  return node.node().stops_gradient ? stop_gradient(node[0]) : node.value(0);
}

}  // namespace

Tensors split(const NodeView& node, const Tensor& x, int axis, const Shape& sizes) {
  node.interpreter().spend(std::ssize(sizes));
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : node.narrow(sizes)) {
    node.require(size >= 0, "a size is negative");
    parts.push_back(slice(x, axis, start, start + size));
    start += size;
  }
  node.require(start == x.size(axis), "the sizes do not add up to the axis");
  return parts;
}

Operators arrangement() {
  return {
      {"Identity", identity},
      {"Shape", shape_of, kNoGradient},
      {"Size", [](NodeView& node) { return Tensor::scalar(node[0].count(), DType::int64); },
       kNoGradient},
      {"Reshape", reshaped},
      {"Flatten", flattened},
      {"Squeeze", squeezed},
      {"Unsqueeze", unsqueezed},
      {"Transpose", transposed},
      {"Expand", expanded},
      {"Tile", tiled},
      {"Concat",
       [](NodeView& node) { return concat(node.tensors(), node.axis("axis", {}, node[0])); }},
      {"Split", split_up},
      {"Slice", sliced},
      {.name = "Pad", .lower = padded, .settings = {2}},
      {"CenterCropPad", centred},
      {"DepthToSpace", depth_to_space},
      {"SpaceToDepth", space_to_depth},
      {"Trilu", triangle},
  };
}

}  // namespace tutti::onnx_import
