// Pooling and convolution. A thread gathers what its own element of the result needs, so no two
// threads write to one place, and every sum has a fixed order.

#include <numeric>

#include "core/backends/cuda/kernels/kernels.h"

namespace tutti::cuda {
namespace {

constexpr size_t kLeadingAxes = 2;

Coordinates spatial(const Coordinates& coordinates) {
  return {coordinates.begin() + kLeadingAxes, coordinates.end()};
}

Coordinates joined(std::string outer, std::string channel, const Coordinates& rest) {
  Coordinates all{std::move(outer), std::move(channel)};
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Coordinates open_loops(KernelWriter& kernel, std::string_view name, const Shape& sizes) {
  Coordinates counters;
  for (const int64_t size : sizes) {
    counters.push_back(fmt::format("{}{}", name, counters.size()));
    kernel.line("for (Index {0} = 0; {0} < {1}; ++{0}) {{", counters.back(), size);
  }
  return counters;
}

/// The position in x that a tap covers when the window is at a place. Padding is skipped.
Coordinates position_under(KernelWriter& kernel, const Window& window, const Shape& x,
                           const Coordinates& place, const Coordinates& tap) {
  Coordinates position;
  for (size_t d = 0; d < tap.size(); ++d) {
    position.push_back(fmt::format("position{}", d));
    kernel.line("const Index {} = {} * {} + {} * {} - {};", position[d], place[d], window.stride[d],
                tap[d], window.dilation[d], window.pad_before[d]);
    kernel.line("if ({0} < 0 || {0} >= {1}) continue;", position[d], x[kLeadingAxes + d]);
  }
  return position;
}

/// The place in y at which a tap covers a position. Taps that never do are skipped.
Coordinates place_over(KernelWriter& kernel, const Window& window, const Shape& y,
                       const Coordinates& position, const Coordinates& tap) {
  Coordinates place;
  for (size_t d = 0; d < tap.size(); ++d) {
    place.push_back(fmt::format("place{}", d));
    kernel.line("const Index start{} = {} + {} - {} * {};", d, position[d], window.pad_before[d],
                tap[d], window.dilation[d]);
    kernel.line("const Index {} = start{} / {};", place[d], d, window.stride[d]);
    kernel.line("if (start{0} < 0 || start{0} % {1} != 0 || {2} >= {3}) continue;", d,
                window.stride[d], place[d], y[kLeadingAxes + d]);
  }
  return place;
}

/// A position as `op::Pool` numbers it.
std::string numbered(const Coordinates& position, const Shape& x) {
  const Shape plane = spatial_shape(x);
  return offset({{DType::int32, plane}, row_major(plane)}, position);
}

/// A pooling kernel, in which each thread has as many neighbouring channels as fill one access.
struct PoolKernel : KernelWriter {
  explicit PoolKernel(const Call& call)
      : KernelWriter(call),
        result(call.outputs[0]),
        dtype(result.type.dtype),
        width(
            std::gcd<int64_t, int64_t>(result.type.shape[1], kOperandAlignment / size_of(dtype))) {
    Axes order = all_axes(result.type.shape.size());
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    at = one_thread_each(result.type.shape, order, width);
  }

  void start_with(Scalar value) {
    line("auto value = repeated<{}>({});", width, literal(value, dtype));
  }

  void load(std::string_view name, int input, const Operand& operand, const Coordinates& where) {
    line("const auto {} = load<{}>(in{} + ({}));", name, width, input,
         offset(operand, joined(at[0], at[1], where)));
  }

  void for_each_channel() {
    line("#pragma unroll");
    line("for (int v = 0; v < {}; ++v) {{", width);
  }

  void average(const Window& window) {
    line("value.at[v] += upcast(x.at[v]);");
    close_to(1);
    for_each_channel();
    line("value.at[v] /= {};", element_count(window.size));
  }

  void store() {
    close_to(1);
    line("store(downcast_each<{}, {}>(value), out0 + ({}));", type_name(dtype), width,
         offset(result, at));
  }

  const Operand& result;
  DType dtype;
  int64_t width;
  Coordinates at;
};

/// A kernel in which each thread sums products of the two operands.
struct MatmulKernel : KernelWriter {
  explicit MatmulKernel(const Call& operands)
      : KernelWriter(operands), call(operands), at(one_thread_each(call.outputs[0])) {
    line("auto sum = {};", literal(0, call.outputs[0].type.dtype));
  }

  Recipe summing(const Coordinates& first, const Coordinates& second) {
    line("sum += upcast(in0[{}]) * upcast(in1[{}]);", offset(call.inputs[0], first),
         offset(call.inputs[1], second));
    close_to(1);
    line("out0[{}] = downcast<{}>(sum);", offset(call.outputs[0], at),
         type_name(call.outputs[0].type.dtype));
    return {{finish(name_of(call.op))}};
  }

  const Call& call;
  Coordinates at;
};

/// The channel of x that a filter reads at a depth.
std::string channel_of(const std::string& filter, const std::string& depth, const Shape& weight,
                       int64_t groups) {
  return fmt::format("({} / {} * {} + {})", filter, weight[0] / groups, weight[1], depth);
}

}  // namespace

Recipe write(const op::Pool& pool, const Call& call) {
  const Operand& x = call.inputs[0];
  const bool is_max = pool.pooling == Pooling::max;
  PoolKernel kernel(call);
  kernel.start_with(identity(is_max ? Reduction::max : Reduction::sum, kernel.dtype));
  if (is_max) kernel.line("auto winner = repeated<{}>(-1);", kernel.width);
  const Coordinates tap = open_loops(kernel, "tap", pool.window.size);
  const Coordinates position =
      position_under(kernel, pool.window, x.type.shape, spatial(kernel.at), tap);
  kernel.load("x", 0, x, position);
  kernel.for_each_channel();
  if (is_max) {
    kernel.line("const auto seen = upcast(x.at[v]);");
    kernel.line("if (winner.at[v] < 0 || seen > value.at[v] || seen != seen) {{");
    kernel.line("value.at[v] = seen;");
    kernel.line("winner.at[v] = {};", numbered(position, x.type.shape));
  } else {
    kernel.average(pool.window);
  }
  kernel.store();
  if (is_max) kernel.line("store(winner, out1 + ({}));", offset(call.outputs[1], kernel.at));
  return {{kernel.finish("pool")}};
}

Recipe write(const op::PoolGrad& grad, const Call& call) {
  const Operand& dy = call.inputs[0];
  const Window& window = grad.pool.window;
  PoolKernel kernel(call);
  kernel.start_with(0);
  const Coordinates tap = open_loops(kernel, "tap", window.size);
  const Coordinates place = place_over(kernel, window, dy.type.shape, spatial(kernel.at), tap);
  kernel.load("x", 0, dy, place);
  if (grad.pool.pooling == Pooling::max) {
    kernel.load("winner", 1, call.inputs[1], place);
    kernel.for_each_channel();
    kernel.line("if (winner.at[v] == {}) value.at[v] += upcast(x.at[v]);",
                numbered(spatial(kernel.at), grad.input_shape));
  } else {
    kernel.for_each_channel();
    kernel.average(window);
  }
  kernel.store();
  return {{kernel.finish("pool_grad")}};
}

Recipe write(const op::Conv& conv, const Call& call) {
  const Shape& weight = call.inputs[1].type.shape;
  MatmulKernel kernel(call);
  const Coordinates& y = kernel.at;
  const Coordinates tap = open_loops(kernel, "tap", conv.window.size);
  const Coordinates position =
      position_under(kernel, conv.window, call.inputs[0].type.shape, spatial(y), tap);
  const std::string depth = open_loops(kernel, "depth", {weight[1]})[0];
  return kernel.summing(joined(y[0], channel_of(y[1], depth, weight, conv.groups), position),
                        joined(y[1], depth, tap));
}

Recipe write(const op::ConvInputGrad& grad, const Call& call) {
  const Shape& weight = call.inputs[1].type.shape;
  const int64_t filters = weight[0] / grad.conv.groups;
  MatmulKernel kernel(call);
  const Coordinates& x = kernel.at;
  const Coordinates tap = open_loops(kernel, "tap", grad.conv.window.size);
  const Coordinates place =
      place_over(kernel, grad.conv.window, call.inputs[0].type.shape, spatial(x), tap);
  const std::string filter = fmt::format("({} / {} * {} + {})", x[1], weight[1], filters,
                                         open_loops(kernel, "member", {filters})[0]);
  return kernel.summing(joined(x[0], filter, place),
                        joined(filter, fmt::format("({} % {})", x[1], weight[1]), tap));
}

Recipe write(const op::ConvWeightGrad& grad, const Call& call) {
  const Shape& x = call.inputs[0].type.shape;
  MatmulKernel kernel(call);
  const Coordinates& weight = kernel.at;
  const std::string sample = open_loops(kernel, "sample", {x[0]})[0];
  const Coordinates place = open_loops(kernel, "place", spatial_shape(call.inputs[1].type.shape));
  const Coordinates position = position_under(kernel, grad.conv.window, x, place, spatial(weight));
  const std::string channel =
      channel_of(weight[0], weight[1], call.outputs[0].type.shape, grad.conv.groups);
  return kernel.summing(joined(sample, channel, position), joined(sample, weight[0], place));
}

}  // namespace tutti::cuda
