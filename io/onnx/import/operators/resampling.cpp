#include "io/onnx/import/operators/resampling.h"

namespace tutti::onnx_import {
namespace {

/// The neighbours of each sampled point along one axis: [N, points, taps].
struct Taps {
  Tensor index;
  Tensor weight;
};

class GridSampler {
 public:
  explicit GridSampler(NodeView& node)
      : mode_(node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})),
        padding_(node.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(node.flag("align_corners")) {}

  /// `given` runs from -1 to 1 over an axis of `size` elements.
  Taps taps(const Tensor& given, double size) const {
    Tensor at = aligns_corners_ ? (given + 1) * ((size - 1) / 2) : ((given + 1) * (size / 2)) - 0.5;
    const bool is_cubic = mode_.ends_with("cubic");
    if (!is_cubic) at = brought_inside(at, size);
    const Tensor first = mode_ == "nearest" ? round(at) : floor(at);
    const Tensor t = at - first;
    Tensors places{first};
    Tensors weights{ones(at.type())};
    if (is_cubic) {
      constexpr double kSharpness = -0.75;
      places = {first - 1, first, first + 1, first + 2};
      weights = {far_cubic(t + 1, kSharpness), near_cubic(t, kSharpness),
                 near_cubic(1 - t, kSharpness), far_cubic(2 - t, kSharpness)};
    } else if (mode_ != "nearest") {
      places = {first, first + 1};
      weights = {1 - t, t};
    }
    const Tensor place = is_cubic ? brought_inside(stack(places, -1), size) : stack(places, -1);
    const Tensor is_inside = logical_and(place >= 0, place <= size - 1);
    return {cast(where(is_inside, place, 0), DType::int64),
            where(is_inside, stack(weights, -1), 0)};
  }

 private:
  Tensor brought_inside(Tensor at, double size) const {
    if (padding_ == "zeros") return at;
    const double low = aligns_corners_ ? 0 : -0.5;
    const double span = size - 1 - (2 * low);
    if (padding_ == "reflection" && span > 0)
      at = low + (span - abs(fmod(abs(at - low), 2 * span) - span));
    return clamp(at, 0, size - 1);
  }

  std::string mode_;
  std::string padding_;
  bool aligns_corners_;
};

Tensor sample_grid(NodeView& node) {
  const Tensor x = node[0];
  const Tensor grid = node.ranked(1, x.rank());
  const int axes = x.rank() - 2;
  node.require(
      axes >= 1 && grid.size(-1) == axes && grid.size(0) == x.size(0) && is_floating(x.dtype()),
      "it takes floats [N, C, ...] and a grid [N, ..., spatial axes]");
  const GridSampler sampler(node);
  const Shape points = sizes_of(grid, 1, axes + 1);
  const Shape lines{x.size(0), element_count(points)};
  const Tensor coordinates = reshape(cast(grid, x.dtype()), joined(lines, {axes}));
  Taps all{zeros({DType::int64, joined(lines, {1})}), ones({x.dtype(), joined(lines, {1})})};
  for (int axis = 0; axis < axes; ++axis) {
    // A grid lists the last axis first.
    const int64_t size = x.size(axis + 2);
    const Taps own =
        sampler.taps(select(coordinates, -1, axes - 1 - axis), static_cast<double>(size));
    all = {flatten((unsqueeze(all.index, 3) * size) + unsqueeze(own.index, 2), 2),
           flatten(unsqueeze(all.weight, 3) * unsqueeze(own.weight, 2), 2)};
  }
  const Tensor picked = gather(flatten(x, 2), 2, unsqueeze(flatten(all.index, 1), 1));
  const Tensor neighbours = reshape(picked, joined(sizes_of(x, 0, 2), sizes_of(all.index, 1)));
  return reshape(sum(neighbours * unsqueeze(all.weight, 1), {-1}),
                 joined(sizes_of(x, 0, 2), points));
}

Tensor affine_grid(NodeView& node) {
  const Tensor theta = node.ranked(0, 3);
  const Shape size = node.integers(1);
  const int axes = static_cast<int>(size.size()) - 2;
  node.require((axes == 2 || axes == 3) && theta.shape() == Shape{size[0], axes, axes + 1},
               "theta must be [N, 2, 3] for an image, or [N, 3, 4] for a volume");
  const Shape spatial(size.begin() + 2, size.end());
  const bool aligns_corners = node.flag("align_corners");
  Tensors coordinates;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const auto count = static_cast<double>(spatial[axis]);
    const Tensor i = cast(positions(spatial[axis], axis, axes), theta.dtype());
    const Tensor at = aligns_corners ? i * (2 / std::max(count - 1, 1.0)) : (i + 0.5) * (2 / count);
    coordinates.push_back(flatten(broadcast_to(at - 1, spatial)));
  }
  coordinates.push_back(ones(coordinates[0].type()));
  return reshape(transpose(matmul(theta, stack(coordinates))),
                 joined(joined({size[0]}, spatial), {axes}));
}

}  // namespace

Operators resampling() {
  return {
      {.name = "Resize", .lower = resize, .settings = {1, 2}},
      {.name = "Upsample", .lower = resize, .settings = {1}},
      {"GridSample", sample_grid},
      {"AffineGrid", affine_grid},
  };
}

}  // namespace tutti::onnx_import
