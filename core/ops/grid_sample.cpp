#include "core/ops/grid_sample.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/cubic.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

using Filter = SampleOptions::Filter;
using Outside = SampleOptions::Outside;

/// The neighbours of each point, as floats [N, taps, points].
struct Taps {
  Tensor place;
  Tensor weight;
};

Tensor brought_inside(Tensor at, double size, const SampleOptions& options) {
  if (options.outside == Outside::zeros) return at;
  const double low = options.extremes == Extremes::centres ? 0 : -0.5;
  const double span = size - 1 - (2 * low);
  if (options.outside == Outside::reflection && span > 0)
    at = low + (span - abs(fmod(abs(at - low), 2 * span) - span));
  return clamp(at, 0, size - 1);
}

/// `given` [N, points] runs from -1 to 1 over an axis of `size` elements.
Taps taps_along(const Tensor& given, double size, const SampleOptions& options) {
  // Bounded, so that no infinity or NaN reaches a weight or its gradient.
  constexpr double kFar = 1e30;
  const Tensor is_number = equal(given, given);
  const Tensor from_start = clamp(where(is_number, given, 0), -kFar, kFar) + 1;
  Tensor at = options.extremes == Extremes::centres ? from_start * ((size - 1) / 2)
                                                    : (from_start * (size / 2)) - 0.5;
  const bool is_cubic = options.filter == Filter::cubic;
  if (!is_cubic) at = brought_inside(at, size, options);
  const Tensor first = options.filter == Filter::nearest ? round(at) : floor(at);
  const Tensor t = at - first;
  Tensors places{first};
  Tensors weights{ones(at.type())};
  if (is_cubic) {
    const double sharpness = WithoutOvershoot::sharpness(-0.75);
    places = {first - 1, first, first + 1, first + 2};
    weights = {far_cubic(t + 1, sharpness), near_cubic(t, sharpness), near_cubic(1 - t, sharpness),
               far_cubic(2 - t, sharpness)};
  } else if (options.filter == Filter::linear) {
    places = {first, first + 1};
    weights = {1 - t, t};
  }
  const Tensor place =
      is_cubic ? brought_inside(stack(places, 1), size, options) : stack(places, 1);
  const Tensor is_inside =
      logical_and(unsqueeze(is_number, 1), logical_and(place >= 0, place <= size - 1));
  return {where(is_inside, place, 0), where(is_inside, stack(weights, 1), 0)};
}

}  // namespace

Tensor affine_grid(const Tensor& theta, const Shape& size, Extremes extremes) {
  const auto axes = static_cast<int>(size.size());
  if (axes == 0 || std::ranges::min(size) < 0)
    refuse("affine_grid", to_string(size) + " is not a size");
  if (!is_floating(theta.dtype()) || theta.rank() != 3 || theta.size(1) != axes ||
      theta.size(2) != axes + 1) {
    refuse("affine_grid", fmt::format("a size of {} takes floats [N, {}, {}], not {}",
                                      to_string(size), axes, axes + 1, to_string(theta.type())));
  }
  // Sums of products, and no `matmul`, which mixed precision would round to several pixels.
  Shape each_map(axes + 2, 1);
  each_map.front() = theta.size(0);
  each_map.back() = axes;
  const auto column = [&](int i) { return reshape(select(theta, 2, i), each_map); };
  Tensor grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const auto count = static_cast<double>(size[axis]);
    Shape along(axes + 1 - axis, 1);
    along.front() = size[axis];
    const Tensor i = reshape(cast(iota(size[axis]), theta.dtype()), along);
    const double pitch = 2 / std::max(extremes == Extremes::centres ? count - 1 : count, 1.0);
    grid = grid + (column(axes - 1 - axis) * ((i - ((count - 1) / 2)) * pitch));
  }
  return grid;
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const SampleOptions& options) {
  const int axes = x.rank() - 2;
  if (axes < 1 || grid.rank() < 2 || grid.size(-1) != axes || grid.size(0) != x.size(0) ||
      !is_floating(x.dtype()) || !is_floating(grid.dtype())) {
    refuse("grid_sample",
           fmt::format("it takes floats [N, C, ...] and [N, ..., spatial axes]: {}, {}",
                       to_string(x.type()), to_string(grid.type())));
  }
  const int64_t samples = x.size(0);
  const Tensor planes = flatten(x, 2);
  if (planes.size(2) == 0) refuse("grid_sample", to_string(x.type()) + " has no pixels");
  Shape result(grid.shape().begin(), grid.shape().end() - 1);
  const int64_t points = element_count({result.begin() + 1, result.end()});
  result.insert(result.begin() + 1, x.size(1));

  // Coordinates stay floats, whose loops fuse, in a type that holds each of them exactly.
  const bool needs_double = planes.size(2) > (1 << 24) || grid.dtype() == DType::float64;
  const Tensor coordinates =
      reshape(cast(grid, needs_double ? DType::float64 : DType::float32), {samples, points, axes});
  Taps all;
  for (int axis = 0; axis < axes; ++axis) {
    const auto size = static_cast<double>(x.size(axis + 2));
    const Taps own = taps_along(select(coordinates, 2, axes - 1 - axis), size, options);
    if (axis == 0) {
      all = own;
      continue;
    }
    const Shape crossed{samples, all.place.size(1) * own.place.size(1), points};
    all = {reshape((unsqueeze(all.place, 2) * size) + unsqueeze(own.place, 1), crossed),
           reshape(unsqueeze(all.weight, 2) * unsqueeze(own.weight, 1), crossed)};
  }
  const Tensor index = unsqueeze(flatten(cast(all.place, DType::int64), 1), 1);
  const Tensor neighbours =
      reshape(gather(planes, 2, index), {samples, x.size(1), all.place.size(1), points});
  return reshape(sum(neighbours * unsqueeze(cast(all.weight, x.dtype()), 1), {2}), result);
}

}  // namespace tutti
