#include "io/onnx/import/operators/resampling.h"

#include "core/ops/grid_sample.h"

namespace tutti::onnx_import {
namespace {

Extremes extremes_of(NodeView& node) {
  return node.flag("align_corners") ? Extremes::centres : Extremes::edges;
}

Tensor sample_grid(NodeView& node) {
  const std::string mode =
      node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  SampleOptions options{.extremes = extremes_of(node)};
  if (mode == "nearest") options.filter = SampleOptions::Filter::nearest;
  if (mode.ends_with("cubic")) options.filter = SampleOptions::Filter::cubic;
  if (padding == "border") options.outside = SampleOptions::Outside::border;
  if (padding == "reflection") options.outside = SampleOptions::Outside::reflection;
  return grid_sample(node[0], node.ranked(1, node[0].rank()), options);
}

Tensor make_grid(NodeView& node) {
  const Tensor theta = node.ranked(0, 3);
  const Shape size = node.integers(1);
  node.require((size.size() == 4 || size.size() == 5) && theta.size(0) == size[0],
               "the size must be that of N images or volumes, for N maps");
  return affine_grid(theta, {size.begin() + 2, size.end()}, extremes_of(node));
}

}  // namespace

Operators resampling() {
  return {
      {.name = "Resize", .lower = resize, .settings = {1, 2}},
      {.name = "Upsample", .lower = resize, .settings = {1}},
      {"GridSample", sample_grid},
      {"AffineGrid", make_grid},
  };
}

}  // namespace tutti::onnx_import
