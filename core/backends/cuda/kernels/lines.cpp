// Kernels that work along each line of one axis: cumulative sums and sorting.

#include <algorithm>
#include <bit>

#include "core/backends/cuda/kernels/kernels.h"

namespace tutti::cuda {
namespace {

std::string offset_along(const Operand& operand, Coordinates at, int axis, std::string place) {
  at[axis] = std::move(place);
  return offset(operand, at);
}

/// Merges sorted runs of `width` positions in pairs. Each thread takes one position, and finds by
/// bisection how many of the other run go before it. The result and the workspace take turns.
Stage merge_runs(const op::ArgSort& sort, const Call& call, int64_t width, bool into_result) {
  const Operand& result = call.outputs[0];
  const Operand spare{result.type, row_major(result.type.shape)};
  const int64_t size = result.type.shape[sort.axis];
  KernelWriter kernel(call);
  const Coordinates at = kernel.one_thread_each(result);
  const auto element = [&](bool of_result, const std::string& place) {
    return fmt::format("{}[{}]", of_result ? "out0" : "reinterpret_cast<i64*>(workspace)",
                       offset_along(of_result ? result : spare, at, sort.axis, place));
  };
  const auto position = [&](const std::string& place) {
    return width == 1 ? place : element(!into_result, place);
  };
  const auto key = [&](const std::string& place) {
    return fmt::format("upcast(in0[{}])", offset_along(call.inputs[0], at, sort.axis, place));
  };
  kernel.line("const Index place = {}, run = place / {};", at[sort.axis], width);
  kernel.line("const i64 own = {};", position("place"));
  kernel.line("const auto a = {};", key("own"));
  kernel.line("const Index first = (run ^ 1) * {};", width);
  kernel.line("Index low = first, high = first + {0} < {1} ? first + {0} : {1};", width, size);
  kernel.line("while (low < high) {{");
  kernel.line("const Index middle = low + (high - low) / 2;");
  kernel.line("const auto b = {};", key(position("middle")));
  kernel.line("const bool is_below = b < a || (a != a && b == b);");
  kernel.line("const bool is_above = b > a || (b != b && a == a);");
  kernel.line("if (is_below || is_above ? {} : run % 2 == 1) low = middle + 1;",
              sort.descending ? "is_above" : "is_below");
  kernel.line("else high = middle;");
  kernel.close_to(1);
  kernel.line("const Index merged = place - run % 2 * {} + low - first;", width);
  kernel.line("{} = own;", element(into_result, "merged"));
  return kernel.finish("arg_sort");
}

}  // namespace

Recipe write(const op::CumulativeSum& sum, const Call& call) {
  const Operand& x = call.inputs[0];
  const DType dtype = x.type.dtype;
  Shape lines = x.type.shape;
  lines[sum.axis] = 1;
  KernelWriter kernel(call);
  const Coordinates at =
      kernel.one_thread_each(lines, memory_order(x.type.shape, x.layout.strides));
  kernel.line("auto total = {};", literal(0, dtype));
  kernel.line("for (Index j = 0; j < {}; ++j) {{", x.type.shape[sum.axis]);
  kernel.line("total = {}(total, upcast(in0[{}]));", function_name(ScalarOp::add, dtype),
              offset_along(x, at, sum.axis, "j"));
  kernel.line("out0[{}] = downcast<{}>(total);", offset_along(call.outputs[0], at, sum.axis, "j"),
              type_name(dtype));
  return {{kernel.finish("cumulative_sum")}};
}

Recipe write(const op::ArgSort& sort, const Call& call) {
  const TensorType& result = call.outputs[0].type;
  const int rounds = std::max<int>(1, std::bit_width<uint64_t>(result.shape[sort.axis] - 1));
  Recipe recipe{.workspace_bytes = result.bytes()};
  for (int round = 0; round < rounds; ++round) {
    recipe.stages.push_back(merge_runs(sort, call, int64_t{1} << round, (rounds - round) % 2 == 1));
  }
  return recipe;
}

}  // namespace tutti::cuda
