// Kernels that pick elements out of a tensor, or put them into one.

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/reference/kernels.h"

namespace tutti::cpu {
namespace {

/// The bits of a float's magnitude, which sort as the magnitudes do.
uint32_t key_of(float x) { return std::bit_cast<uint32_t>(x) & 0x7fffffff; }

/// The least key among the `count` largest, and how many of them have it.
std::pair<uint32_t, int64_t> boundary(std::span<const float> x, int64_t count, uint32_t* scratch) {
  // A histogram of the top bits leaves only one bin to search.
  constexpr int kShift = 20;
  std::array<int64_t, (size_t{1} << (31 - kShift))> histogram{};
  for (const float value : x) ++histogram[key_of(value) >> kShift];
  uint32_t bin = histogram.size() - 1;
  while (histogram[bin] < count) count -= histogram[bin--];

  uint32_t* end = scratch;
  for (const float value : x) {
    if (key_of(value) >> kShift == bin) *end++ = key_of(value);
  }
  uint32_t* last = scratch + count - 1;
  std::nth_element(scratch, last, end, std::greater{});
  return {*last, std::count(scratch, last + 1, *last)};
}

/// A gather or a scatter, in rows: whole contiguous ones as in an embedding's lookup, or else
/// single elements.
class RowWalk {
 public:
  /// `table` is what the index points into, and `rows` has the index's shape.
  RowWalk(const Call& call, int axis, const Operand& table, const Operand& rows)
      : axis_(call, axis),
        index_(call.inputs[1]),
        stride_(table.layout.strides[axis]),
        outer_(rows.type.shape),
        strides_{table.layout.strides, index_.layout.strides, rows.layout.strides} {
    strides_[0][axis] = 0;
    if (outer_.back() == 1 ||
        (strides_[0].back() == 1 && strides_[1].back() == 0 && strides_[2].back() == 1)) {
      width_ = outer_.back();
      outer_.pop_back();
    }
  }

  int64_t width() const { return width_; }

  /// Calls `visit` with the offset of each row in the table, and among the rows.
  template <typename Visit>
  void run(const Launch& launch, const Visit& visit) const {
    if (width_ == 0) return;
    const reference::Elements index(index_, launch.inputs[1]);
    const int64_t* wide = index_.type.dtype == DType::int64 ? launch.input<int64_t>(1) : nullptr;
    for_each_offset(outer_, strides_, [&](const std::array<int64_t, 3>& at) {
      visit(at[0] + (stride_ * axis_[wide != nullptr ? wide[at[1]] : index[at[1]].integer()]),
            at[2]);
    });
  }

 private:
  reference::IndexedAxis axis_;
  Operand index_;
  int64_t stride_;
  Shape outer_;
  std::array<Strides, 3> strides_;
  int64_t width_ = 1;
};

Kernel bind_updates(const Call& call) {
  const auto& scatter = std::get<op::Scatter>(call.op);
  const RowWalk walk(call, scatter.axis, call.outputs[0], call.inputs[2]);
  const DType dtype = call.outputs[0].type.dtype;
  if (!scatter.adds) {
    return {[walk, bytes = static_cast<int64_t>(size_of(dtype))](const Launch& launch) {
      walk.run(launch, [&](int64_t in_table, int64_t in_rows) {
        std::memcpy(launch.outputs[0] + (in_table * bytes), launch.inputs[2] + (in_rows * bytes),
                    walk.width() * bytes);
      });
    }};
  }
  if (dtype != DType::float32) return reference::bind_updates(scatter, call);
  return {[walk, add = simd::add_rows()](const Launch& launch) {
    walk.run(launch, [&](int64_t in_table, int64_t in_rows) {
      float* total = launch.output<float>(0) + in_table;
      const float* row = launch.input<float>(2) + in_rows;
      if (walk.width() == 1) {
        *total += *row;
      } else {
        add(total, total, row, walk.width());
      }
    });
  }};
}

}  // namespace

Kernel bind_largest(const Call& call) {
  const auto size = static_cast<size_t>(call.inputs[0].type.count());
  return {[size, count = call.outputs[0].type.count()](const Launch& launch) {
            const std::span x(launch.input<float>(0), size);
            auto [least, ties] = boundary(x, count, reinterpret_cast<uint32_t*>(launch.workspace));
            auto* positions = launch.output<int32_t>(0);
            for (size_t i = 0; i < size; ++i) {
              const uint32_t key = key_of(x[i]);
              if (key >= least && (key > least || ties-- > 0))
                *positions++ = static_cast<int32_t>(i);
            }
          },
          size * sizeof(uint32_t)};
}

Kernel bind_gather(const Call& call) {
  const auto& gather = std::get<op::Gather>(call.op);
  const RowWalk walk(call, gather.axis, call.inputs[0], call.outputs[0]);
  const auto bytes = static_cast<int64_t>(size_of(call.outputs[0].type.dtype));
  return {[walk, bytes](const Launch& launch) {
    walk.run(launch, [&](int64_t in_table, int64_t in_rows) {
      std::memcpy(launch.outputs[0] + (in_rows * bytes), launch.inputs[0] + (in_table * bytes),
                  walk.width() * bytes);
    });
  }};
}

Kernel bind_scatter(const Call& call) {
  const Kernel copy = bind_copy(
      {op::Map{ScalarOp::cast, call.outputs[0].type.dtype}, {call.inputs[0]}, call.outputs});
  const Kernel update = bind_updates(call);
  return {[copy, update](const Launch& launch) {
    if (launch.inputs[0] != launch.outputs[0]) copy.launch(launch);
    update.launch(launch);
  }};
}

}  // namespace tutti::cpu
