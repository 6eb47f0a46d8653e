// What CUDA gives a kernel, for the host's compiler. It goes before the kernels' own prelude.

#include <utility>

#include "core/base/half.h"
#include "tests/cuda/simulator/host_block.h"

#define __global__ __attribute__((visibility("hidden")))
#define __shared__
#define __launch_bounds__(threads)
#define threadIdx host_block.thread
#define blockIdx host_block.block

static HostBlock host_block;

using std::size_t;
using tutti::from_float16;
using tutti::to_float16;

// <cmath> would take longer to compile than most tests' kernels.
#define MATH(name)                                                                \
  template <typename... T> float name(float a, T... b) { return __builtin_##name##f(a, b...); } \
  template <typename... T> double name(double a, T... b) { return __builtin_##name(a, b...); }
MATH(ceil) MATH(cos) MATH(erf) MATH(exp) MATH(fabs) MATH(floor) MATH(log) MATH(log1p) MATH(pow)
MATH(rint) MATH(sin) MATH(sqrt) MATH(tanh) MATH(fmod) MATH(tan) MATH(asin) MATH(acos) MATH(atan)
MATH(sinh) MATH(cosh) MATH(asinh) MATH(acosh) MATH(atanh)

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __syncthreads() { host_block.meet(HostBlock::Meeting::block); }

// Only one thread runs at a time.
template <typename T>
void atomicAdd(T* sum, T x) { *sum += x; }

inline unsigned atomicInc(unsigned* counter, unsigned most) {
  const unsigned old = *counter;
  *counter = old >= most ? 0 : old + 1;
  return old;
}

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  static T lanes[32];
  lanes[threadIdx.x % 32] = value;
  host_block.meet(HostBlock::Meeting::warp);
  value = lanes[(threadIdx.x ^ distance) % 32];
  host_block.meet(HostBlock::Meeting::warp);
  return value;
}

template <typename... Pointers, size_t... I>
bool call_with(void (*kernel)(Pointers...), void** arguments, size_t count, std::index_sequence<I...>) {
  if (count == sizeof...(I)) kernel(static_cast<Pointers>(arguments[I])...);
  return count == sizeof...(I);
}

// False if the number of arguments is wrong.
template <typename... Pointers>
bool call_with(void (*kernel)(Pointers...), void** arguments, size_t count) {
  return call_with(kernel, arguments, count, std::index_sequence_for<Pointers...>());
}
