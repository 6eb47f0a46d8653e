#include <algorithm>
#include <cmath>

#include "core/backends/reference/kernels.h"

namespace tutti::reference {
namespace {

/// Maps a window's output positions to the input positions that they cover.
struct Sliding {
  Sliding(const Window& window, const Shape& input)
      : taps(window_taps(window, spatial_shape(input))),
        positions(element_count(spatial_shape(input))),
        places(element_count(window_places(window, spatial_shape(input)))),
        size(element_count(window.size)) {}

  /// Calls `visit(place, tap, position)` for each element of each window, padding aside.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (int64_t place = 0; place < places; ++place) {
      for (int64_t tap = 0; tap < size; ++tap) {
        if (const int64_t position = taps[(place * size) + tap]; position >= 0)
          visit(place, tap, position);
      }
    }
  }

  std::vector<int32_t> taps;
  int64_t positions;
  int64_t places;
  int64_t size;
};

/// A kernel whose result starts as doubles at zero, which `add_terms(launch, sums)` adds to.
template <typename AddTerms>
Kernel summing(const Call& call, const AddTerms& add_terms) {
  const int64_t count = call.outputs[0].type.count();
  return {[call, count, add_terms](const Launch& launch) {
            auto* sums = reinterpret_cast<double*>(launch.workspace);
            std::fill_n(sums, count, 0.0);
            add_terms(launch, sums);
            for (int64_t i = 0; i < count; ++i) output(call, launch).set(i, sums[i]);
          },
          count * sizeof(double)};
}

enum Role : uint8_t { role_x, role_weight, role_y };

/// A convolution and its gradients sum the same products x * weight * y, each leaving out the
/// factor that it computes. `roles` says which the two operands and the result are.
Kernel convolution(const op::Conv& conv, const Call& call, std::array<Role, 3> roles) {
  std::array<Shape, 3> shapes;
  shapes[roles[0]] = call.inputs[0].type.shape;
  shapes[roles[1]] = call.inputs[1].type.shape;
  shapes[roles[2]] = call.outputs[0].type.shape;
  const Sliding sliding(conv.window, shapes[role_x]);
  const int64_t channels = shapes[role_x][1];
  const int64_t filters = shapes[role_weight][0];
  const int64_t depth = shapes[role_weight][1];

  return summing(call, [=](const Launch& launch, double* sums) {
    const Elements a = input(call, launch, 0);
    const Elements b = input(call, launch, 1);
    for (int64_t plane = 0; plane < shapes[role_x][0] * filters; ++plane) {
      const int64_t filter = plane % filters;
      const int64_t first_channel = filter / (filters / conv.groups) * depth;
      for (int64_t d = 0; d < depth; ++d) {
        const int64_t x_plane = (plane / filters * channels) + first_channel + d;
        sliding.for_each([&](int64_t place, int64_t tap, int64_t position) {
          const std::array at{(x_plane * sliding.positions) + position,
                              (((filter * depth) + d) * sliding.size) + tap,
                              (plane * sliding.places) + place};
          sums[at[roles[2]]] += a[at[roles[0]]].real() * b[at[roles[1]]].real();
        });
      }
    }
  });
}

/// Average pooling, or with `backward` its transpose.
Kernel averaging(const op::Pool& pool, const Shape& x_shape, const Call& call, bool backward) {
  const Sliding sliding(pool.window, x_shape);
  return summing(call, [=](const Launch& launch, double* sums) {
    const Elements source = input(call, launch, 0);
    for (int64_t plane = 0; plane < x_shape[0] * x_shape[1]; ++plane) {
      sliding.for_each([&](int64_t place, int64_t /*tap*/, int64_t position) {
        const int64_t x = (plane * sliding.positions) + position;
        const int64_t y = (plane * sliding.places) + place;
        sums[backward ? x : y] +=
            source[backward ? y : x].real() / static_cast<double>(sliding.size);
      });
    }
  });
}

}  // namespace

Kernel bind(const op::Conv& conv, const Call& call) {
  return convolution(conv, call, {role_x, role_weight, role_y});
}

Kernel bind(const op::ConvInputGrad& grad, const Call& call) {
  return convolution(grad.conv, call, {role_y, role_weight, role_x});
}

Kernel bind(const op::ConvWeightGrad& grad, const Call& call) {
  return convolution(grad.conv, call, {role_x, role_y, role_weight});
}

Kernel bind(const op::Pool& pool, const Call& call) {
  const Shape& shape = call.inputs[0].type.shape;
  if (pool.pooling == Pooling::average) return averaging(pool, shape, call, false);
  return {[call, shape, sliding = Sliding(pool.window, shape)](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    const Elements y = output(call, launch);
    auto* winners = launch.output<int32_t>(1);
    for (int64_t i = 0; i < call.outputs[0].type.count(); ++i) {
      y.set(i, -HUGE_VAL);
      winners[i] = -1;
    }
    for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
      sliding.for_each([&](int64_t place, int64_t /*tap*/, int64_t position) {
        const int64_t at = (plane * sliding.places) + place;
        const double value = x[(plane * sliding.positions) + position].real();
        if (winners[at] < 0 || value > y[at].real() || std::isnan(value)) {
          y.set(at, value);
          winners[at] = static_cast<int32_t>(position);
        }
      });
    }
  }};
}

Kernel bind(const op::PoolGrad& grad, const Call& call) {
  if (grad.pool.pooling == Pooling::average)
    return averaging(grad.pool, grad.input_shape, call, true);
  const int64_t places = element_count(spatial_shape(call.inputs[0].type.shape));
  const int64_t positions = element_count(spatial_shape(grad.input_shape));
  return summing(call, [=](const Launch& launch, double* sums) {
    for (int64_t i = 0; i < call.inputs[0].type.count(); ++i) {
      const int32_t winner = launch.input<int32_t>(1)[i];
      if (winner >= 0) sums[(i / places * positions) + winner] += input(call, launch, 0)[i].real();
    }
  });
}

}  // namespace tutti::reference
