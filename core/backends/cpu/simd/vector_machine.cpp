#include "core/backends/cpu/simd/vector_machine.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd/vector_machine.cpp"
#include <hwy/foreach_target.h>

#include "core/backends/cpu/simd/simd_math-inl.h"
#include "core/backends/cpu/simd/threads.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

/// As many as x86-64 and AArch64 pass to a function in registers.
constexpr size_t kVectors = 8;
constexpr int64_t kChunk = kVectors * kLanes;

template <bool kIsScalar>
HWY_INLINE Floats read(const float* from, size_t vector) {
  return kIsScalar ? splat(*from) : hn::LoadU(Tag(), from + (vector * kLanes));
}

template <ScalarOp kOp, int kPosition>
HWY_INLINE Floats compute_at(Floats x, Floats first, Floats second) {
  if constexpr (kPosition == 0) return compute<kOp>(x, first, second);
  if constexpr (kPosition == 1) return compute<kOp>(first, x, second);
  return compute<kOp>(first, second, x);
}

struct Cursor {
  float* const* addresses;
  int64_t column;

  float* operator[](Slot slot) const { return addresses[slot.index] + (column & slot.column_mask); }
};

template <size_t>
using Accumulator = Floats;

template <typename Indices>
struct Handlers;

/// Each ends in a call that the compiler turns into a jump.
template <size_t... kI>
struct Handlers<std::index_sequence<kI...>> {
  using Handler = void (*)(const VectorStep* step, Cursor at, Accumulator<kI>... x);

  static HWY_INLINE void jump(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    reinterpret_cast<Handler>(step->handler)(step, at, x...);
  }

  static void run(const VectorStep* steps, float* const* addresses, int64_t width) {
    for (int64_t column = 0; column < width; column += kChunk)
      jump(steps, {addresses, column}, Accumulator<kI>(splat(0))...);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // The compiler leaves this to the callee, and without it the caller's SSE code runs very
    // slowly.
    _mm256_zeroupper();
#endif
  }

  static void end(const VectorStep* /*step*/, Cursor /*at*/, Accumulator<kI>... /*x*/) {}

  template <bool kIsScalar>
  static void load(const VectorStep* step, Cursor at, Accumulator<kI>... /*x*/) {
    const float* from = at[step->slots[0]];
    jump(step + 1, at, read<kIsScalar>(from, kI)...);
  }

  static void store(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    float* to = at[step->slots[0]];
    (hn::StoreU(x, Tag(), to + (kI * kLanes)), ...);
    jump(step + 1, at, x...);
  }

  template <ScalarOp kOp>
  static void join(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    float* to = at[step->slots[0]];
    (hn::StoreU(compute<kOp>(read<false>(to, kI), x, x), Tag(), to + (kI * kLanes)), ...);
    jump(step + 1, at, x...);
  }

  static void fetch(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    constexpr int64_t kAhead = 512;
    const float* ahead = at[step->slots[0]] + kAhead;
    for (int64_t i = 0; i < kChunk; i += kLineFloats) __builtin_prefetch(ahead + i);
    jump(step + 1, at, x...);
  }

  template <ScalarOp kOp, int kPosition, bool kFirstIsScalar, bool kSecondIsScalar>
  static void apply(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    const float* first = at[step->slots[0]];
    const float* second = at[step->slots[1]];
    jump(step + 1, at,
         compute_at<kOp, kPosition>(x, read<kFirstIsScalar>(first, kI),
                                    read<kSecondIsScalar>(second, kI))...);
  }

  template <int kPosition>
  static void call(const VectorStep* step, Cursor at, Accumulator<kI>... x) {
    std::array<std::array<float, kChunk>, 2> operands;
    float* own = operands[kPosition].data();
    const Slot slot = step->slots[0];
    (hn::StoreU(x, Tag(), own + (kI * kLanes)), ...);
    (hn::StoreU(slot.is_scalar ? read<true>(at[slot], kI) : read<false>(at[slot], kI), Tag(),
                operands[1 - kPosition].data() + (kI * kLanes)),
     ...);
    step->loop(own, operands[0].data(), operands[1].data(), own, kChunk);
    jump(step + 1, at, read<false>(own, kI)...);
  }
};
using Steps = Handlers<std::make_index_sequence<kVectors>>;

VectorStep step_of(Steps::Handler handler, std::array<Slot, 2> slots = {},
                   FloatLoop loop = nullptr) {
  return {reinterpret_cast<void (*)()>(handler), slots, loop};
}

/// The handler for the accumulator's position and the kinds of the other operands.
template <int kArity, ScalarOp kOp, int kPosition = 0, bool... kAreScalars>
Steps::Handler specialise(int position, std::array<Slot, 2> others) {
  constexpr size_t kKnown = sizeof...(kAreScalars);
  if constexpr (kKnown == 0 && kPosition + 1 < kArity) {
    if (position > kPosition) return specialise<kArity, kOp, kPosition + 1>(position, others);
  }
  if constexpr (kKnown == 2) {
    return Steps::apply<kOp, kPosition, kAreScalars...>;
  } else {
    if constexpr (kKnown + 1 < kArity) {
      if (others[kKnown].is_scalar)
        return specialise<kArity, kOp, kPosition, kAreScalars..., true>(position, others);
    }
    // An unoptimised build also reads the operands that the op lacks, so those are one float.
    constexpr bool kIsAbsent = kKnown + 1 >= kArity;
    return specialise<kArity, kOp, kPosition, kAreScalars..., kIsAbsent>(position, others);
  }
}

/// Sets the handler if `op` is among `kOps`.
template <int kArity, ScalarOp... kOps>
void choose(Steps::Handler& handler, ScalarOp op, int position, std::array<Slot, 2> others) {
  ((handler = op == kOps ? specialise<kArity, kOps>(position, others) : handler), ...);
}

VectorStep load_step(Slot from) {
  return step_of(from.is_scalar ? Steps::load<true> : Steps::load<false>, {from});
}

VectorStep store_step(Slot to) { return step_of(Steps::store, {to}); }

VectorStep join_step(Reduction reduction, Slot to) {
  switch (reduction) {
    case Reduction::sum: return step_of(Steps::join<ScalarOp::add>, {to});
    case Reduction::product: return step_of(Steps::join<ScalarOp::multiply>, {to});
    case Reduction::max: return step_of(Steps::join<ScalarOp::maximum>, {to});
    case Reduction::min: return step_of(Steps::join<ScalarOp::minimum>, {to});
  }
  return {};
}

VectorStep fetch_step(Slot from) { return step_of(Steps::fetch, {from}); }

VectorStep call_step(FloatLoop loop) {
  return step_of(Steps::call<0>, {Slot{.is_scalar = true}}, loop);
}

VectorStep apply_step(ScalarOp op, int position, std::array<Slot, 2> others) {
  using enum ScalarOp;
  Steps::Handler handler = nullptr;
  choose<1, negate, abs, relu, floor, ceil, round, sqrt, exp, log, tanh, erf, sigmoid, logical_not>(
      handler, op, position, others);
  choose<2, add, subtract, multiply, divide, maximum, minimum, equal, less, less_equal, logical_and,
         logical_or>(handler, op, position, others);
  choose<3, where>(handler, op, position, others);
  if (handler != nullptr) return step_of(handler, others);
  if (row_of(op).arity == 1) return call_step(plain_loop(op));
  return step_of(position == 0 ? Steps::call<0> : Steps::call<1>, others, plain_loop(op));
}

}  // namespace

VectorMachine find_vector_machine() {
  return {kChunk,     load_step, store_step,          join_step, fetch_step,
          apply_step, call_step, step_of(Steps::end), Steps::run};
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(find_vector_machine);

VectorMachine vector_machine() { return HWY_DYNAMIC_DISPATCH(find_vector_machine)(); }

}  // namespace tutti::cpu
#endif
