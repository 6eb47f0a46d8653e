#include "core/backends/reference/kernels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/graph/context.h"

namespace tutti::reference {
namespace {

template <size_t N>
using Offsets = std::array<int64_t, N>;

const Strides& strides(const Operand& operand) { return operand.layout.strides; }

Strides ignoring(Strides strides, size_t axis) {
  strides[axis] = 0;
  return strides;
}

/// Calls `visit` with the offsets, in the operand and the result, of each line along an axis.
template <typename Visit>
void for_each_line(const Call& call, int axis, Visit visit) {
  Shape lines = call.inputs[0].type.shape;
  lines[axis] = 1;
  for_each_offset(lines, std::array{strides(call.inputs[0]), strides(call.outputs[0])}, visit);
}

}  // namespace

IndexedAxis::IndexedAxis(const Call& call, int axis)
    : size_(call.inputs[0].type.shape[axis]),
      op_(name_of(call.op)),
      path_(ModulePath::current()),
      type_(call.inputs[0].type) {}

void IndexedAxis::refuse_index(int64_t index) const {
  const ModulePath site(path_);
  refuse(op_, fmt::format("index {} is outside an axis of size {} of {}", index, size_,
                          to_string(type_)));
}

Kernel bind(const op::Iota& iota, const Call& /*call*/) {
  return {[iota](const Launch& launch) {
    for (int64_t i = 0; i < iota.count; ++i) launch.output<int64_t>(0)[i] = i;
  }};
}

Kernel bind(const op::RandomBits& bits, const Call& call) {
  const auto& [firsts, layout] = call.inputs[2];
  const int64_t stride = firsts.rank() == 0 ? 0 : layout.strides[0];
  return {[bits, stride, width = bits.count / firsts.count()](const Launch& launch) {
    const RandomStream stream{*launch.input<uint64_t>(0), bits.site, *launch.input<uint64_t>(1)};
    for (int64_t i = 0; i < bits.count; ++i) {
      const uint64_t first = launch.input<uint64_t>(2)[i / width * stride];
      launch.output<uint32_t>(0)[i] = stream.word(first + (i % width));
    }
  }};
}

Kernel bind(const op::Map& map, const Call& call) {
  std::array<Strides, 4> walk;
  walk.fill(strides(call.outputs[0]));
  for (size_t i = 0; i < call.inputs.size(); ++i) walk[i] = strides(call.inputs[i]);
  return {[map, call, walk](const Launch& launch) {
    const Elements y = output(call, launch);
    for_each_offset(call.outputs[0].type.shape, walk, [&](const Offsets<4>& at) {
      std::array<Scalar, 3> operands;
      for (size_t i = 0; i < call.inputs.size(); ++i) operands[i] = input(call, launch, i)[at[i]];
      y.set(at[3], evaluate(map.scalar, call.inputs.back().type.dtype, operands));
    });
  }};
}

Kernel bind(const op::Gather& gather, const Call& call) {
  const std::array walk{ignoring(strides(call.inputs[0]), gather.axis), strides(call.inputs[1]),
                        strides(call.outputs[0])};
  const IndexedAxis axis(call, gather.axis);
  const int64_t stride = strides(call.inputs[0])[gather.axis];
  return {[call, walk, axis, stride](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    const Elements index = input(call, launch, 1);
    const Elements y = output(call, launch);
    for_each_offset(call.outputs[0].type.shape, walk, [&](const Offsets<3>& at) {
      y.set(at[2], x[at[0] + (stride * axis[index[at[1]].integer()])]);
    });
  }};
}

Kernel bind_updates(const op::Scatter& scatter, const Call& call) {
  const std::array walk{ignoring(strides(call.outputs[0]), scatter.axis), strides(call.inputs[1]),
                        strides(call.inputs[2])};
  const IndexedAxis axis(call, scatter.axis);
  const int64_t stride = strides(call.outputs[0])[scatter.axis];
  return {[call, walk, axis, stride, adds = scatter.adds](const Launch& launch) {
    const Elements index = input(call, launch, 1);
    const Elements updates = input(call, launch, 2);
    const Elements y = output(call, launch);
    for_each_offset(call.inputs[1].type.shape, walk, [&](const Offsets<3>& at) {
      const int64_t target = at[0] + (stride * axis[index[at[1]].integer()]);
      const Scalar update = updates[at[2]];
      y.set(target, adds ? evaluate(ScalarOp::add, call.outputs[0].type.dtype, {y[target], update})
                         : update);
    });
  }};
}

Kernel bind(const op::Scatter& scatter, const Call& call) {
  const op::Map identity{ScalarOp::cast, call.outputs[0].type.dtype};
  return {[copy = bind(identity, {identity, {call.inputs[0]}, call.outputs}),
           update = bind_updates(scatter, call)](const Launch& launch) {
    copy.launch(launch);
    update.launch(launch);
  }};
}

Kernel bind(const op::Reduce& reduce, const Call& call) {
  const std::array outer{strides(call.inputs[0]), strides(call.outputs[0])};
  const std::array inner{strides(call.inputs[0])};
  Shape folded(call.inputs[0].type.rank(), 1);
  for (const int axis : reduce.axes) folded[axis] = call.inputs[0].type.shape[axis];
  return {[reduce, call, outer, inner, folded](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    const DType dtype = call.inputs[0].type.dtype;
    for_each_offset(call.outputs[0].type.shape, outer, [&](const Offsets<2>& at) {
      Scalar total = identity(reduce.reduction, dtype);
      for_each_offset(folded, inner, [&](const Offsets<1>& within) {
        total = evaluate(combiner(reduce.reduction), dtype, {total, x[at[0] + within[0]]});
      });
      output(call, launch).set(at[1], total);
    });
  }};
}

Kernel bind(const op::ArgReduce& reduce, const Call& call) {
  const std::array walk{strides(call.inputs[0]), strides(call.outputs[0])};
  const int64_t size = call.inputs[0].type.shape[reduce.axis];
  const int64_t stride = strides(call.inputs[0])[reduce.axis];
  const auto beats = [reduce, dtype = call.inputs[0].type.dtype](Scalar a, Scalar b) {
    if (std::isnan(a.real()) || std::isnan(b.real())) return !std::isnan(b.real());
    if (reduce.reduction == Reduction::max) std::swap(a, b);
    return evaluate(ScalarOp::less, dtype, {a, b}).integer() != 0;
  };
  return {[call, walk, size, stride, beats](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    for_each_offset(call.outputs[0].type.shape, walk, [&](const Offsets<2>& at) {
      int64_t best = 0;
      for (int64_t i = 1; i < size; ++i) {
        if (beats(x[at[0] + (i * stride)], x[at[0] + (best * stride)])) best = i;
      }
      output(call, launch).set(at[1], best);
    });
  }};
}

Kernel bind(const op::CumulativeSum& sum, const Call& call) {
  return {[call, axis = sum.axis](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    const Elements y = output(call, launch);
    const TensorType& type = call.inputs[0].type;
    for_each_line(call, axis, [&](const Offsets<2>& at) {
      Scalar total = identity(Reduction::sum, type.dtype);
      for (int64_t i = 0; i < type.shape[axis]; ++i) {
        const Scalar term = x[at[0] + (i * strides(call.inputs[0])[axis])];
        total = evaluate(ScalarOp::add, type.dtype, {total, term});
        y.set(at[1] + (i * strides(call.outputs[0])[axis]), total);
      }
    });
  }};
}

Kernel bind(const op::ArgSort& sort, const Call& call) {
  const int64_t size = call.inputs[0].type.shape[sort.axis];
  const auto is_less = [dtype = call.inputs[0].type.dtype](Scalar a, Scalar b) {
    if (std::isnan(a.real()) || std::isnan(b.real())) return !std::isnan(a.real());
    return evaluate(ScalarOp::less, dtype, {a, b}).integer() != 0;
  };
  const auto run = [sort, call, size, is_less](const Launch& launch) {
    const Elements x = input(call, launch, 0);
    const std::span order(reinterpret_cast<int64_t*>(launch.workspace), size);
    for_each_line(call, sort.axis, [&](const Offsets<2>& at) {
      const auto key = [&](int64_t i) {
        return x[at[0] + (i * strides(call.inputs[0])[sort.axis])];
      };
      std::iota(order.begin(), order.end(), 0);
      // Positions break ties, since a stable sort would allocate.
      std::ranges::sort(order, [&](int64_t a, int64_t b) {
        if (is_less(key(a), key(b))) return !sort.descending;
        return is_less(key(b), key(a)) ? sort.descending : a < b;
      });
      for (int64_t i = 0; i < size; ++i) {
        output(call, launch).set(at[1] + (i * strides(call.outputs[0])[sort.axis]), order[i]);
      }
    });
  };
  return {run, size * sizeof(int64_t)};
}

Kernel bind(const op::Largest& largest, const Call& call) {
  const int64_t size = call.inputs[0].type.count();
  return {[largest, call, size](const Launch& launch) {
            const Elements x = input(call, launch, 0);
            const auto merit = [&](int32_t i) {
              const double magnitude = std::abs(x[i * strides(call.inputs[0])[0]].real());
              return std::tuple(std::isnan(magnitude), std::isnan(magnitude) ? 0 : magnitude, -i);
            };
            const std::span order(reinterpret_cast<int32_t*>(launch.workspace), size);
            std::iota(order.begin(), order.end(), 0);
            std::ranges::sort(order, std::greater{}, merit);
            std::ranges::sort(order.first(largest.count));
            std::ranges::copy(order.first(largest.count), launch.output<int32_t>(0));
          },
          size * sizeof(int32_t)};
}

Kernel bind(const op::MatMul& /*matmul*/, const Call& call) {
  const Strides& a_strides = strides(call.inputs[0]);
  const Strides& b_strides = strides(call.inputs[1]);
  const size_t last = a_strides.size() - 1;
  const std::array walk{ignoring(a_strides, last), ignoring(b_strides, last - 1),
                        strides(call.outputs[0])};
  return {[call, walk, a_step = a_strides[last],
           b_step = b_strides[last - 1]](const Launch& launch) {
    const Elements a = input(call, launch, 0);
    const Elements b = input(call, launch, 1);
    const DType dtype = call.outputs[0].type.dtype;
    for_each_offset(call.outputs[0].type.shape, walk, [&](const Offsets<3>& at) {
      Scalar total = 0;
      for (int64_t k = 0; k < call.inputs[0].type.shape.back(); ++k) {
        const Scalar term =
            evaluate(ScalarOp::multiply, dtype, {a[at[0] + (k * a_step)], b[at[1] + (k * b_step)]});
        total = evaluate(ScalarOp::add, dtype, {total, term});
      }
      output(call, launch).set(at[2], total);
    });
  }};
}

}  // namespace tutti::reference
