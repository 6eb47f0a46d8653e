#include "core/backends/cuda/kernels/kernels.h"

#include <bit>

#include "core/graph/context.h"

namespace tutti::cuda {
namespace {

Coordinates with(Coordinates coordinates, size_t axis, std::string expression) {
  coordinates[axis] = std::move(expression);
  return coordinates;
}

/// The type that `atomicAdd` takes for an element, if there is one. Signed sums wrap alike.
std::optional<DType> atomic_type(DType dtype) {
  if (dtype == DType::int64) return DType::uint64;
  return size_of(dtype) >= 4 ? std::optional(dtype) : std::nullopt;
}

void write_place(KernelWriter& kernel, const Call& call, int axis, const Coordinates& at) {
  kernel.line("const Index place = checked(upcast(in1[{}]), {}, fault);",
              offset(call.inputs[1], at), call.inputs[0].type.shape[axis]);
}

Stage scatter_atomically(int axis, const Call& call, DType atomic) {
  KernelWriter kernel(call);
  const Coordinates at = kernel.one_thread_each(call.inputs[2]);
  write_place(kernel, call, axis, at);
  kernel.line(
      "if (place >= 0) atomicAdd(reinterpret_cast<{0}*>(out0) + ({1}), {0}(upcast(in2[{2}])));",
      type_name(atomic), offset(call.outputs[0], with(at, axis, "place")),
      offset(call.inputs[2], at));
  return kernel.finish("scatter_add");
}

/// Each element of the result has one owner, which takes its updates in order. Where there are few
/// lines along the axis, several owners share each, and all of them read all of its indices.
Stage scatter_in_order(const op::Scatter& scatter, const Call& call) {
  const int axis = scatter.axis;
  constexpr int64_t kBusyThreads = 1 << 16;
  const Operand& updates = call.inputs[2];
  const DType dtype = call.outputs[0].type.dtype;
  const int64_t length = updates.type.shape[axis];
  const int64_t lines = updates.type.count() / length;
  const int64_t owners = std::max<int64_t>(
      1, std::min({kBusyThreads / lines, length, call.inputs[0].type.shape[axis]}));
  Shape threads = updates.type.shape;
  threads[axis] = owners;

  KernelWriter kernel(call);
  const Coordinates own =
      kernel.one_thread_each(threads, memory_order(updates.type.shape, updates.layout.strides));
  const Coordinates at = with(own, axis, "j");
  kernel.line("for (Index j = 0; j < {}; ++j) {{", length);
  write_place(kernel, call, axis, at);
  kernel.line("if (place < 0 || place % {} != {}) continue;", owners, own[axis]);
  kernel.line("auto& target = out0[{}];", offset(call.outputs[0], with(at, axis, "place")));
  if (scatter.adds) {
    kernel.line("target = downcast<{}>({}(upcast(target), upcast(in2[{}])));", type_name(dtype),
                function_name(ScalarOp::add, dtype), offset(updates, at));
  } else {
    kernel.line("target = in2[{}];", offset(updates, at));
  }
  return kernel.finish(name_of(call.op));
}

}  // namespace

Recipe recipe_for(const Call& call, bool deterministic) {
  return std::visit(
      [&](const auto& op) -> Recipe {
        if constexpr (requires { cuda::write(op, call, deterministic); }) {
          return cuda::write(op, call, deterministic);
        } else if constexpr (requires { cuda::write(op, call); }) {
          return cuda::write(op, call);
        } else {
          refuse(name_of(call.op), "it is not a primitive");
        }
      },
      call.op);
}

Recipe write(const op::Iota& /*iota*/, const Call& call) {
  KernelWriter kernel(call);
  kernel.one_thread_each(call.outputs[0]);
  kernel.line("out0[i] = i;");
  return {{kernel.finish("iota")}};
}

Recipe write(const op::RandomBits& bits, const Call& call) {
  KernelWriter kernel(call);
  const auto& [firsts, layout] = call.inputs[2];
  const int64_t width = bits.count / firsts.count();
  // A row's first word may be anywhere in its Philox block, so the row may span one block more.
  const int64_t blocks = ceil_div(width, 4) + 1;
  kernel.one_thread_each({firsts.count() * blocks}, {0});
  kernel.line("const Index row = i / {0}, block = i % {0};", blocks);
  kernel.line("const u64 first = in2[row * {}];", firsts.rank() == 0 ? 0 : layout.strides[0]);
  kernel.line("const auto words = philox(first / 4 + block, *in1, *in0 ^ {:#x}ULL);", bits.site);
  kernel.line("const Index start = 4 * block - Index(first % 4);");
  kernel.line("auto* const out = out0 + row * {};", width);
  kernel.line(
      "if (first % 4 == 0 && row * {0} % 4 == 0 && start + 4 <= {0}) return store(words, out + "
      "start);",
      width);
  kernel.line("#pragma unroll");
  kernel.line("for (int v = 0; v < 4; ++v) {{");
  kernel.line("if (start + v >= 0 && start + v < {}) out[start + v] = words.at[v];", width);
  return {{kernel.finish("random_bits")}};
}

Recipe write(const op::Gather& gather, const Call& call) {
  KernelWriter kernel(call);
  const Coordinates at = kernel.one_thread_each(call.outputs[0]);
  write_place(kernel, call, gather.axis, at);
  kernel.line("out0[{}] = place < 0 ? {}{{}} : in0[{}];", offset(call.outputs[0], at),
              type_name(call.outputs[0].type.dtype),
              offset(call.inputs[0], with(at, gather.axis, "place")));
  return {{kernel.finish("gather")}};
}

Recipe write(const op::Scatter& scatter, const Call& call, bool deterministic) {
  Recipe recipe{.stages = {write_copy(call)}, .starts_with_copy = true};
  const TensorType& updates = call.inputs[2].type;
  if (updates.count() == 0) return recipe;
  const std::optional<DType> atomic = atomic_type(call.outputs[0].type.dtype);
  const bool can_collide = updates.shape[scatter.axis] > 1;
  recipe.stages.push_back(scatter.adds && atomic && can_collide && !deterministic
                              ? scatter_atomically(scatter.axis, call, *atomic)
                              : scatter_in_order(scatter, call));
  return recipe;
}

Recipe write(const op::ArgReduce& reduce, const Call& call) {
  const Operand& x = call.inputs[0];
  const Operand& result = call.outputs[0];
  const DType dtype = x.type.dtype;
  const int64_t size = x.type.shape[reduce.axis];
  // Threads share a line only where that coalesces their loads.
  const int64_t lanes =
      x.layout.strides[reduce.axis] == 1
          ? std::min<int64_t>(kThreads, std::bit_ceil<uint64_t>(ceil_div(size, 4)))
          : 1;
  KernelWriter kernel(call);
  kernel.set_blocks(ceil_div(result.type.count(), kThreads / lanes));
  kernel.line("const Index k = Index(blockIdx.x) * {} + Index(threadIdx.x / {});", kThreads / lanes,
              lanes);
  kernel.line("const Index lane = threadIdx.x % {};", lanes);
  kernel.line("const bool is_live = k < {};", result.type.count());
  const Coordinates at =
      kernel.unravel("k", result.type.shape, memory_order(x.type.shape, x.layout.strides));
  kernel.line("auto best = {};", literal(identity(reduce.reduction, dtype), dtype));
  kernel.line("i64 place = {};", size);
  kernel.line("for (Index j = lane; is_live && j < {}; j += {}) {{", size, lanes);
  kernel.line("const auto x = upcast(in0[{}]);", offset(x, with(at, reduce.axis, "j")));
  kernel.line("if (j == lane || (best == best && (x != x || x {} best))) best = x, place = j;",
              reduce.reduction == Reduction::max ? '>' : '<');
  kernel.close_to(1);
  kernel.line("const auto winner = combine<{}, 1, {}, {}>(best);", lanes, type_name(wide(dtype)),
              function_name(combiner(reduce.reduction), dtype));
  kernel.line("if (best != winner && best == best) place = {};", size);
  kernel.line("place = combine<{}, 1, i64, whole_minimum<i64>>(place);", lanes);
  kernel.line("if (is_live && lane == 0) out0[{}] = place;", offset(result, at));
  return {{kernel.finish("arg_reduce")}};
}

Recipe write(const op::MatMul& matmul, const Call& call) {
  const Operand& result = call.outputs[0];
  const DType dtype = result.type.dtype;
  const size_t last = result.type.shape.size() - 1;
  const std::string add = function_name(ScalarOp::add, dtype);
  KernelWriter kernel(call);
  const Coordinates at = kernel.one_thread_each(result);
  kernel.line("auto sum = {};", literal(0, dtype));
  kernel.line("for (Index j = 0; j < {}; ++j) {{", call.inputs[0].type.shape[last]);
  kernel.line("sum = {}(sum, {}(upcast(in0[{}]), upcast(in1[{}])));", add,
              function_name(ScalarOp::multiply, dtype), offset(call.inputs[0], with(at, last, "j")),
              offset(call.inputs[1], with(at, last - 1, "j")));
  kernel.close_to(1);
  if (matmul.epilogue.adds_bias) {
    kernel.line("sum = {}(sum, upcast(in2[{}]));", add, offset(call.inputs[2], {at[last]}));
  }
  if (matmul.epilogue.adds_matrix) {
    kernel.line("sum = {}(sum, upcast(in{}[{}]));", add, call.inputs.size() - 1,
                offset(call.inputs.back(), at));
  }
  kernel.line("out0[{}] = downcast<{}>(sum);", offset(result, at), type_name(dtype));
  return {{kernel.finish("matmul")}};
}

}  // namespace tutti::cuda
