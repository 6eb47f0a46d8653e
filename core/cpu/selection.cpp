// Kernels that pick elements out of a tensor, or put them into one.

#include <algorithm>
#include <bit>

#include "core/cpu/kernels.h"
#include "core/reference/kernels.h"

namespace tutti::cpu {
namespace {

/// The bits of a float's magnitude, which sort as the magnitudes do.
uint32_t key_of(float x) { return std::bit_cast<uint32_t>(x) & 0x7fffffff; }

/// The least key among the `count` largest, and how many of them have it.
std::pair<uint32_t, int64_t> boundary(std::span<const float> x, int64_t count, uint32_t* scratch) {
  // A histogram of the top bits leaves only one bin to look into.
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

Kernel bind_scatter_add(const Call& call) {
  const Kernel copy = bind_copy(
      {op::Map{ScalarOp::cast, call.outputs[0].type.dtype}, {call.inputs[0]}, call.outputs});
  const Kernel add = reference::bind_additions(std::get<op::ScatterAdd>(call.op), call);
  return {[copy, add](const Launch& launch) {
    if (launch.inputs[0] != launch.outputs[0]) copy.launch(launch);
    add.launch(launch);
  }};
}

}  // namespace tutti::cpu
